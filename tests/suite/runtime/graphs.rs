//! Recording and replaying.

use fastrand::Rng;
use warpline::{BufferLocation, Graph, f16, ops};

use crate::support::array::{Array, assert_near, read};
use crate::support::number::Number;
use crate::support::{Outcome, Target, assert_fails, cases};

cases![replays_follow_their_inputs_across_streams, a_graph_owns_its_memory, misuse_is_refused];

fn replays_follow_their_inputs_across_streams(target: &Target) -> Outcome {
    let (engine, rng) = (target.open()?, &mut Rng::with_seed(15));
    let weights = Array::<f16>::random(rng, &[64, 96]);
    let captured = weights.upload(&engine.stream()?)?;
    let (mut graph, (input, output)) = Graph::record(engine, |recording| {
        let (input, x) = recording.input::<f16>([40, 96])?;
        let scores = ops::matmul(recording.stream(), &x, &captured.t())?;
        let best = ops::max(recording.stream(), &scores, 1)?;
        Ok((input, recording.output(&best)?))
    })?;
    drop(captured);

    // Every replay is enqueued before any result is read.
    let mut rounds = Vec::new();
    for round in 0..6 {
        let (x, streams) = (Array::<f16>::random(rng, &[40, 96]), [engine.stream()?, engine.stream()?]);
        match round % 2 {
            0 => graph.write(&streams[0], input, &x.values)?,
            _ => graph.write_tensor(&streams[0], input, &x.upload_strided(rng, &streams[1])?)?,
        }
        graph.replay(&streams[1])?;
        rounds.push((x, graph.output(&streams[0], output)?));
    }
    drop(graph);
    for (x, got) in rounds {
        let dot = |a: &[f16], b: &[f16]| a.iter().zip(b).map(|(a, b)| a.real() * b.real()).sum::<f64>();
        let best = |row| weights.values.chunks(96).map(|other| dot(row, other)).fold(f64::MIN, f64::max).into();
        assert_near(&read(&engine.stream()?, &got)?, &x.values.chunks(96).map(best).collect::<Vec<_>>(), 400.0, "");
    }
    Ok(())
}

fn a_graph_owns_its_memory(target: &Target) -> Outcome {
    let engine = target.builder().build()?;
    let (mut graph, (input, output)) = Graph::record(&engine, |recording| {
        let (input, mut x) = recording.input::<u32>([1024])?;
        for _ in 0..20 {
            x = recording.stream().copy(&x)?;
        }
        Ok((input, recording.output(&x)?))
    })?;
    assert_eq!(engine.memory(BufferLocation::Device).in_use, 3 * 4096, "scratch is reused within the graph");

    let stream = engine.stream()?;
    graph.write(&stream, input, &[3; 1024])?;
    let other = stream.upload(&[4_u32; 1024], [1024])?;
    graph.replay(&stream)?;
    assert_eq!(
        (read(&stream, &graph.output(&stream, output)?)?, read(&stream, &other)?),
        (vec![3; 1024], vec![4; 1024])
    );
    drop((graph, other));
    assert_eq!(engine.memory(BufferLocation::Device).in_use, 0);
    Ok(())
}

fn misuse_is_refused(target: &Target) -> Outcome {
    let (engine, stream) = (target.open()?, &target.stream()?);
    let record = || {
        Graph::record(engine, |recording| {
            let (input, x) = recording.input::<f32>([2])?;
            assert_fails!(recording.stream().download(&x).wait(), InvalidInput, "graph");
            assert_fails!(recording.stream().upload(&[1], [1]), InvalidInput, "graph");
            Ok((input, recording.output(&x)?, x, recording.stream().clone()))
        })
    };
    let ((mut graph, (input, output, leaked, recorder)), (_, (foreign, ..))) = (record()?, record()?);
    assert_fails!(graph.replay(stream), InvalidInput, "not been written");
    assert_fails!(graph.output(stream, output), InvalidInput, "not been replayed");
    assert_fails!(graph.write(stream, input, &[1.0]), InvalidInput, "1 elements");
    assert_fails!(graph.write(stream, foreign, &[1.0, 2.0]), InvalidInput, "another graph");
    assert_fails!(stream.download(&leaked).wait(), InvalidInput, "recording");
    assert_fails!(recorder.copy(&leaked), InvalidInput, "ended");

    graph.write(stream, input, &[1.0, 2.0])?;
    graph.replay(stream)?;
    assert_eq!(read(stream, &graph.output(stream, output)?)?, [1.0, 2.0]);
    Ok(())
}
