"""Checks that a crate keeps the public API of a release, from rustdoc's JSON for both.

Each API is flattened into promises, such as "this path is a function of this signature" or "this type is Send". Every
promise of the release must still be made. Signatures are compared by form, apart from the names of parameters and the
private modules that types lie in. Hidden items, and those with no public path, are not compared.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

Json = Any

# A signature may change form and still suit every caller, as when a parameter becomes generic. Such a change is listed
# here, as its line in the report, with the reason that it breaks nothing.
COMPATIBLE_CHANGES: dict[str, str] = {
    f"warpline::ops::{name} no longer keeps its signature": "every Into<Option<isize>> is also a ReducedAxes"
    for name in ("max", "mean", "min", "sum")
}

# Code on stable Rust cannot name these.
UNSTABLE_TRAITS = {"Freeze", "StructuralPartialEq", "TrivialClone", "UnsafeUnpin"}


class Promise(NamedTuple):
    path: str
    claim: str
    form: str = ""


class Api:
    def __init__(self, document: Json, release: "Api | None" = None) -> None:
        self.items: dict[int, Json] = {int(key): item for key, item in document["index"].items()}
        self.origins: dict[int, Json] = {int(key): origin for key, origin in document["paths"].items()}
        self.exports = list(self.exports_of(document["root"], self.items[document["root"]]["name"], ()))
        # An item with several paths goes by the one that it has in the release, or else by its shortest.
        known = set(release.names.values()) if release else set()
        ranked = sorted(self.exports, key=lambda export: (export[0] not in known, len(export[0]), export[0]))
        self.names: dict[int, str] = {key: path for path, key in reversed(ranked) if self.is_own(key)}

    def is_own(self, key: int) -> bool:
        return key in self.items and self.items[key]["crate_id"] == 0

    def exports_of(self, parent: int, path: str, ancestors: tuple[int, ...]) -> Iterator[tuple[str, int]]:
        inner = self.items[parent]["inner"]
        for key in inner["module"]["items"] if "module" in inner else inner["enum"]["variants"]:
            name, use = self.items[key]["name"], self.items[key]["inner"].get("use")
            if use:
                name, key = use["name"], use["id"]
            is_glob = use and use["is_glob"] and self.is_own(key)
            if not is_glob:
                yield f"{path}::{name}", key
            if (is_glob or (self.is_own(key) and "module" in self.items[key]["inner"])) and key not in ancestors:
                yield from self.exports_of(key, path if is_glob else f"{path}::{name}", (*ancestors, parent))

    def name(self, key: int, written: str = "") -> str:
        if key in self.names:
            return self.names[key]
        path = self.origins[key]["path"] if key in self.origins else ["", written.split("::")[-1]]
        return f"{path[0]}::…::{path[-1]}"

    def is_private(self, key: int) -> bool:
        return key not in self.names and self.origins.get(key, {"crate_id": 0})["crate_id"] == 0

    def form(self, *parts: Json) -> str:
        """Types and bounds as text that is equal wherever they are."""
        numbers = {"Self": "Self", "'static": "'static", "'_": "'_"}

        def numbered(name: str) -> str:
            return numbers.setdefault(name, f"#{len(numbers)}")

        def plain(value: Json) -> Json:
            match value:
                case str() if value.startswith("'"):
                    return numbered(value)
                case list():
                    return [plain(element) for element in value]
                case {"generic": str(name)}:
                    return numbered(name)
                case {"name": str(name), "kind": kind}:
                    return [numbered(name), plain(kind)]
                case {"id": int(key), "path": written, "args": arguments}:
                    return [self.name(key, written), plain(arguments)]
                case {"inputs": inputs, "is_c_variadic": _, "output": output}:
                    return [[[name == "self", plain(kind)] for name, kind in inputs], plain(output)]
                case {"params": parameters, "where_predicates": predicates}:
                    return [plain(parameters), sorted(map(json.dumps, plain(predicates)))]
                case dict():
                    return {key: plain(element) for key, element in value.items()}
            return value

        return json.dumps(plain(list(parts)))

    def promises(self) -> set[Promise]:
        found: set[Promise] = set()
        for path, key in self.exports:
            if self.names.get(key) == path:
                found.update(self.of_item(path, self.items[key]))
            found.add(Promise(path, "is exported", self.name(key)))
        return found

    def of_item(self, path: str, item: Json, *context: Json) -> Iterator[Promise]:
        """`context` is the header of the impl or the trait that holds the item."""
        [(kind, inner)] = item["inner"].items()
        yield Promise(path, "is exported" if not context else "exists", kind)
        for attribute in item["attrs"]:
            if isinstance(attribute, dict) and "repr" in attribute:
                yield Promise(path, "keeps its repr", json.dumps(attribute))
        match kind:
            case "function":
                header = inner["header"]
                form = self.form(*context, inner["generics"], inner["sig"], header["is_async"], header["abi"])
                yield Promise(path, "keeps its signature", form)
                if header["is_const"]:
                    yield Promise(path, "is const")
                if not header["is_unsafe"]:
                    yield Promise(path, "is safe")
            case "constant" | "static" | "assoc_const" | "type_alias" | "assoc_type":
                parts = [inner.get(part) for part in ("generics", "type", "bounds", "is_mutable")]
                yield Promise(path, "keeps its type", self.form(*context, *parts))
            case "struct" | "union" | "enum":
                yield Promise(path, "keeps its generics", self.form(inner["generics"]))
                yield from self.of_variants(path, item) if kind == "enum" else self.of_fields(path, item, item)
                yield from self.of_impls(path, inner["impls"])
            case "trait":
                yield from self.of_trait(path, inner)

    def of_fields(self, path: str, item: Json, owner: Json) -> Iterator[Promise]:
        [inner], [owner_inner] = item["inner"].values(), owner["inner"].values()
        shape = inner.get("kind", {"union": inner})
        style, body = (shape, []) if isinstance(shape, str) else next(iter(shape.items()))
        keys = body if isinstance(body, list) else body["fields"] + [None] * body["has_stripped_fields"]
        fields = {self.items[key]["name"]: self.items[key]["inner"] for key in keys if key is not None}
        for name, field in fields.items():
            yield Promise(f"{path}.{name}", "is a public field of its type", self.form(owner_inner["generics"], field))
        if None not in keys and "non_exhaustive" not in item["attrs"]:
            yield Promise(path, "can be built and matched by the same fields", f"{style} {sorted(fields)}")

    def of_variants(self, path: str, item: Json) -> Iterator[Promise]:
        inner = item["inner"]["enum"]
        variants = [self.items[key] for key in inner["variants"]]
        if "non_exhaustive" not in item["attrs"] and not inner["has_stripped_variants"]:
            yield Promise(path, "can be matched by the same variants", str(sorted(each["name"] for each in variants)))
        can_be_cast, value = all(each["inner"]["variant"]["kind"] == "plain" for each in variants), -1
        for variant in variants:
            own_path, given = f"{path}::{variant['name']}", variant["inner"]["variant"]["discriminant"]
            value = int(given["value"]) if given else value + 1
            yield Promise(own_path, "exists")
            yield from self.of_fields(own_path, variant, item)
            if can_be_cast:
                yield Promise(own_path, "casts to the same number", str(value))

    def of_impls(self, path: str, keys: list[int]) -> Iterator[Promise]:
        for key in keys:
            impl = self.items[key]["inner"]["impl"]
            header, trait = [impl["generics"], impl["for"]], impl["trait"]
            members = [self.items[member] for member in impl["items"] if member in self.items]
            if trait is None:
                for member in members:
                    yield from self.of_item(f"{path}::{member['name']}", member, *header)
                continue
            name = trait["path"].split("::")[-1]
            if impl["is_negative"] or impl["blanket_impl"] or name in UNSTABLE_TRAITS or self.is_private(trait["id"]):
                continue
            types = {each["name"]: each["inner"] for each in members if "assoc_type" in each["inner"]}
            yield Promise(path, f"keeps its impl of {name}", self.form(*header, trait))
            for member, definition in types.items():
                yield Promise(path, f"keeps its {name}::{member}", self.form(*header, trait, definition))

    def of_trait(self, path: str, trait: Json) -> Iterator[Promise]:
        yield Promise(path, "keeps its generics", self.form(trait["generics"]))
        members = [self.items[key] for key in trait["items"]]
        for member in members:
            yield from self.of_item(f"{path}::{member['name']}", member, trait["generics"])
        for bound in self.supertraits(trait):
            if not self.is_private(bound["id"]):
                yield Promise(path, f"implies {bound['path']}", self.form(trait["generics"], bound))
        if trait["is_dyn_compatible"]:
            yield Promise(path, "is dyn compatible")
        if not self.is_sealed(trait):
            defaults = {"function": "has_body", "assoc_const": "value", "assoc_type": "type"}
            required = [m["name"] for m in members for kind, inner in m["inner"].items() if not inner[defaults[kind]]]
            form = self.form(sorted(required), trait["bounds"], trait["is_unsafe"])
            yield Promise(path, "asks the same of those who implement it", form)
        yield from self.of_impls(path, trait["implementations"])

    def supertraits(self, trait: Json) -> list[Json]:
        return [bound["trait_bound"]["trait"] for bound in trait["bounds"] if "trait_bound" in bound]

    def is_sealed(self, trait: Json) -> bool:
        keys = [bound["id"] for bound in self.supertraits(trait)]
        public = [self.items[key]["inner"]["trait"] for key in keys if key in self.names]
        return any(map(self.is_private, keys)) or any(map(self.is_sealed, public))


def broken_promises(released: Json, present: Json) -> list[str]:
    release = Api(released)
    broken = release.promises() - Api(present, release).promises()
    # What an item that is gone also promised would only bury the cause.
    gone = {promise.path for promise in broken if promise.claim in ("is exported", "exists")}
    within = tuple(path + separator for path in gone for separator in ("::", "."))
    lines = {
        f"{path} is gone, or is another item" if path in gone else f"{path} no longer {claim}"
        for path, claim, _ in broken
        if not path.startswith(within)
    }
    return sorted(lines - COMPATIBLE_CHANGES.keys())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("released", type=Path)
    parser.add_argument("present", type=Path)
    arguments = parser.parse_args()
    released, present = (json.loads(path.read_bytes()) for path in (arguments.released, arguments.present))
    if broken := broken_promises(released, present):
        sys.exit("\n  ".join(["the release's API is broken:", *broken]))
    print(f"the release's API holds, in all its {len(Api(released).promises())} promises")


if __name__ == "__main__":
    main()
