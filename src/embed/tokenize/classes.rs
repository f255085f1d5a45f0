//! The steps that each tokenizer class of transformers puts in place of those in `tokenizer.json`.

use tokenizers::decoders::byte_fallback::ByteFallback;
use tokenizers::decoders::fuse::Fuse;
use tokenizers::decoders::strip::Strip;
use tokenizers::models::bpe::BPE;
use tokenizers::normalizers::{BertNormalizer, NFC, NormalizerWrapper, Replace};
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::{Model as _, ModelWrapper, PreTokenizerWrapper, SplitDelimiterBehavior, Tokenizer, decoders};

use super::config::{Class, Config};

/// How Qwen2 splits a text into words.
pub const QWEN_WORDS: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const NO_NORMALIZER: Option<NormalizerWrapper> = None;

/// Whether the class has steps of its own for this vocabulary, but keeps the file's special tokens around a text.
pub fn keeps_file_template(tokenizer: &Tokenizer, config: &Config) -> bool {
    let is_byte_level = |step: &PreTokenizerWrapper| matches!(step, PreTokenizerWrapper::ByteLevel(_));
    let fits = match config.class() {
        Class::Gpt2 | Class::Qwen2 | Class::Gemma => true,
        // Many byte-level vocabularies name this class in error, and transformers then follows the file.
        Class::Llama => !steps(tokenizer).iter().any(is_byte_level),
        _ => false,
    };
    fits && matches!(tokenizer.get_model(), ModelWrapper::BPE(_))
}

/// The pre-tokenizer's steps, in order.
pub fn steps(tokenizer: &Tokenizer) -> &[PreTokenizerWrapper] {
    match tokenizer.get_pre_tokenizer() {
        Some(PreTokenizerWrapper::Sequence(steps)) => steps.as_ref(),
        one => one.map_or(&[], std::slice::from_ref),
    }
}

/// Puts the class's steps in place of the file's, except for the post-processor.
pub fn take_class_steps(tokenizer: &mut Tokenizer, config: &Config) -> tokenizers::Result<()> {
    let unknown = config.special("unk_token").map(|token| token.content);
    let unknown = unknown.filter(|text| tokenizer.get_model().token_to_id(text).is_some());
    match tokenizer.get_model() {
        ModelWrapper::WordPiece(stated) => {
            let mut model = stated.clone();
            model.unk_token = unknown.unwrap_or(model.unk_token);
            (model.continuing_subword_prefix, model.max_input_chars_per_word) = ("##".into(), 100);
            tokenizer.with_model(model).with_pre_tokenizer(Some(BertPreTokenizer));
            tokenizer.with_decoder(Some(decoders::wordpiece::WordPiece::default()));
            tokenizer.with_normalizer(Some(bert_normalizer(BertNormalizer::default(), config)))?;
        }
        ModelWrapper::BPE(stated) => {
            let mut model = stated.clone();
            (model.dropout, model.unk_token, model.ignore_merges) =
                (None, unknown.filter(|_| config.class() == Class::Gemma), false);
            match config.class() {
                Class::Llama | Class::Gemma => sentence_piece_steps(tokenizer, model, config)?,
                _ => byte_level_steps(tokenizer, model, config)?,
            }
        }
        _ => {
            let steps = match tokenizer.get_normalizer() {
                Some(NormalizerWrapper::Sequence(steps)) => steps.as_ref(),
                one => one.map_or(&[][..], std::slice::from_ref),
            };
            let character_map = steps.iter().find(|step| matches!(step, NormalizerWrapper::Precompiled(_))).cloned();
            let scheme =
                if config.add_prefix_space == Some(false) { PrependScheme::Never } else { PrependScheme::Always };
            let spaces = Metaspace::new('▁', scheme, true);
            tokenizer.with_decoder(Some(spaces.clone()));
            let words = Sequence::new(vec![WhitespaceSplit.into(), spaces.into()]);
            tokenizer.with_pre_tokenizer(Some(words)).with_normalizer(character_map)?;
        }
    }
    Ok(())
}

fn byte_level_steps(tokenizer: &mut Tokenizer, model: BPE, config: &Config) -> tokenizers::Result<()> {
    let bytes = ByteLevel::default().add_prefix_space(config.add_prefix_space == Some(true));
    tokenizer.with_model(model).with_decoder(Some(ByteLevel::default()));
    if config.class() != Class::Qwen2 {
        return tokenizer.with_pre_tokenizer(Some(bytes)).with_normalizer(NO_NORMALIZER).map(drop);
    }
    let words = Split::new(SplitPattern::Regex(QWEN_WORDS.into()), SplitDelimiterBehavior::Isolated, false)?;
    let steps = Sequence::new(vec![words.into(), bytes.use_regex(false).into()]);
    tokenizer.with_pre_tokenizer(Some(steps)).with_normalizer(Some(NFC)).map(drop)
}

/// Llama's and Gemma's BPE, which merges across words and spells unknown characters in bytes (byte fallback).
fn sentence_piece_steps(tokenizer: &mut Tokenizer, mut model: BPE, config: &Config) -> tokenizers::Result<()> {
    (model.fuse_unk, model.byte_fallback) = (true, true);
    let scheme = match (config.class(), config.add_prefix_space, config.legacy) {
        (Class::Gemma, ..) | (_, Some(false), _) => PrependScheme::Never,
        (.., Some(true)) => PrependScheme::Always,
        _ => PrependScheme::First,
    };
    let mut decoding = vec![Replace::new("▁", " ")?.into(), ByteFallback::new().into(), Fuse::new().into()];
    decoding.extend((scheme != PrependScheme::Never).then(|| Strip::new(' ', 1, 0).into()));
    tokenizer.with_model(model).with_decoder(Some(decoders::sequence::Sequence::new(decoding)));
    tokenizer.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false))).with_normalizer(NO_NORMALIZER).map(drop)
}

pub fn bert_normalizer(mut normalizer: BertNormalizer, config: &Config) -> BertNormalizer {
    normalizer.lowercase = config.do_lower_case.unwrap_or(normalizer.lowercase);
    normalizer.strip_accents = config.strip_accents.or(normalizer.strip_accents);
    normalizer.handle_chinese_chars = config.tokenize_chinese_chars.unwrap_or(normalizer.handle_chinese_chars);
    normalizer
}
