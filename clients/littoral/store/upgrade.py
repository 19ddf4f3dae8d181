"""Bring what an earlier release stored to today's format, in memory. No other code knows an earlier format.

Version 1 was written by 0.1.0, and by 0.2.0 with more keys, each left out when it was empty. It declares no
meanings, so they stand here, by the names that those releases gave their outputs.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

from littoral.errors import BadInputError
from littoral.store import meanings as declare
from littoral.store.meanings import (
    KEY,
    MAX,
    MODEL,
    PARTS,
    SECTION,
    SHARES,
    STATES,
    SUM,
    Detail,
    Labelling,
    Matrix,
    Meaning,
    Model,
    Table,
    average,
    by_label,
    first,
    mean,
)
from littoral.store.placeholders import mention
from littoral.store.supersession import amends
from littoral.store.templates import for_columns, key_of
from littoral.v1.catalog_pb2 import Artifact
from littoral.v1.curation_pb2 import RenameLabelsRequest

FORMAT_VERSION = 2  # of stores, their records, and the descriptions in exports
Described: TypeAlias = dict[str, Any]
# The distinct texts of a step's column, or of a table's: by the step's place, the table or "", and the column.
Texts: TypeAlias = Callable[[int, str, Described], list[str]]


def needs_checksums(record: Artifact) -> bool:
    """Of the record itself, and of its source."""
    return record.format_version >= 2


def upgraded_record(record: Artifact) -> Artifact:
    """rename_cell_types was rename_labels for one column, and its request has the same fields."""
    if record.kind == "rename_cell_types":
        request = RenameLabelsRequest.FromString(record.request.value)
        record.kind, request.column = "rename_labels", "cell_type"
        record.request.Pack(request)
    return record


def upgraded_store(contents: Described) -> Described:
    """A store's `uns/littoral`. Its meanings depend on its lineage, and come from `upgraded_chain`."""
    if _version(contents["format_version"], "stored") == 1:
        contents = _outputs_from_1(contents)
        if "dataset" in contents:
            contents["dataset"] = _dataset_from_1(contents["dataset"])
    return contents | {"format_version": FORMAT_VERSION}


def upgraded_chain(steps: Sequence[tuple[str, Described, Described]], texts: Texts) -> list[Described]:
    """Each step is a kind, its parameters and what `upgraded_store` gave. Returns the last of these, declared."""
    chain = _Chain(texts)
    return [
        chain.declared(at, kind, parameters, contents) if contents.get("is_undeclared") else contents
        for at, (kind, parameters, contents) in enumerate(steps)
    ]


def upgraded_export(contents: Described, read: Callable[[str], Any]) -> Described:
    """An export's `uns["littoral"]["contents"]`. A superseded step has a lineage there, but no outputs.

    `read` gives one of the export's parts, by its path.
    """
    if _version(contents["version"], "exported") == 1:
        steps = _exported_from_1(contents["steps"], read)
        contents = contents | {"steps": steps, "coded": [], "dataset": _dataset_from_1(contents["dataset"])}
    return contents | {"version": FORMAT_VERSION}


def _version(version: int, verb: str) -> int:
    if version > FORMAT_VERSION:
        raise BadInputError("NEWER_FORMAT", f"A newer Littoral {verb} this. Upgrade Littoral to open it.")
    return version


def _outputs_from_1(step: Described) -> Described:
    """What stores and exports both say of one step. 0.1.0 did not record what a step read.

    0.2.0 derived its corrected counts as they were read, by a rule that erased real expression. They are not rebuilt.
    """
    unamended = {"drops": [], "rewording": {}, "keeps_facts": False, "edited": []}
    added = {"meanings": {}, "templates": [], "is_undeclared": True, "has_spilled": False}
    return {"reads": [], "amendment": unamended} | step | added


def _exported_from_1(steps: list[Described], read: Callable[[str], Any]) -> list[Described]:
    obs = read("obs")

    def texts(at: int, table: str, column: Described) -> list[str]:
        frame = read(f"uns/{table}") if table else obs
        found = frame[column["key"]].dropna().unique() if column["key"] in getattr(frame, "columns", ()) else ()
        return list(map(str, column.get("labels", found)))

    as_stored = {
        at: _outputs_from_1(step)
        | {
            "obs": step["columns"],
            "matrices": {name: each["labels"] for name, each in step["matrices"].items()},
            "tables": {name: each["columns"] for name, each in step["tables"].items()},
            "has_model": read(f"uns/littoral/model_{at}") is not None,
        }
        for at, step in enumerate(steps)
        if "columns" in step
    }
    # An export holds every step under the newest names.
    chain, upgraded, kept = _Chain(texts), [], ("reads", "meanings", "templates", "has_spilled")
    for at, contents in as_stored.items():
        chain.learn_labels(at, contents)
    for at, step in enumerate(steps):
        if step["kind"] == "rename_cell_types":
            step = step | {"kind": "rename_labels", "parameters": step["parameters"] | {"column": "cell_type"}}
        declared = chain.declared(at, step["kind"], step["parameters"], as_stored[at]) if at in as_stored else {}
        upgraded.append(step | {key: declared[key] for key in kept if declared})
    return upgraded


def _dataset_from_1(dataset: Described) -> Described:
    return dataset | {"sections": [{"to_pixels": None} | section for section in dataset["sections"]]}


@dataclass(frozen=True)
class _Inputs:
    """The labellings that an analysis took."""

    types: str
    regions: str
    group: str
    patient: str


@dataclass
class _Chain:
    """Steps of version 1, in their order."""

    texts: Texts
    labels: dict[str, Callable[[], list[str]]] = field(default_factory=dict)
    # What a step that amends rewrites keeps its meaning, and the places where its text names labels.
    meanings: dict[str, tuple[Meaning, dict[str, tuple[str, ...]]]] = field(default_factory=dict)
    patterns: list[tuple[str, ...]] = field(default_factory=list)

    def learn_labels(self, at: int, contents: Described) -> None:
        self.labels |= {column["name"]: partial(self.texts, at, "", column) for column in contents["obs"]}
        if STATES in contents["matrices"]:
            self.labels[STATES] = contents["matrices"][STATES].copy

    def declared(self, at: int, kind: str, parameters: Described, contents: Described) -> Described:
        # The keys of a rewording are under the earlier names.
        rewording = {self._sentence(old, self.patterns): new for old, new in contents["amendment"]["rewording"].items()}
        inputs = self._inputs(kind, parameters, contents)
        self.learn_labels(at, contents)
        rewording = {old: self._sentence(new, self.patterns) for old, new in rewording.items()}
        known, in_text = _meanings_of_1(kind, parameters, inputs), _texts_of_1(kind, inputs)
        meanings = {}
        for slot, name, places in _parts_of_1(contents):
            key, is_own = key_of(slot, name), not amends(kind) or name in known
            if at and is_own and (meaning := self._meaning(slot, name, known, inputs, contents)):
                self.meanings[key] = (
                    meaning,
                    {place: it for (part, place), it in in_text.items() if re.fullmatch(part, name)},
                )
            elif is_own:
                self.meanings.pop(key, None)
            if key in self.meanings:
                meanings[key] = self._filled_in(at, slot, name, places, *self.meanings[key])
        if contents["has_model"] and (model := self._model(kind, parameters, inputs, contents)):
            meanings[key_of(MODEL, MODEL)] = model
        patterns = list(_sentences_of_1(kind, inputs))
        self.patterns += patterns
        texts = [*contents["notes"], *(chart[part] for chart in contents["charts"] for part in ("title", "caption"))]
        return contents | {
            "meanings": {key: meaning.to_json() for key, meaning in meanings.items()},
            "templates": sorted({new for text in texts if (new := self._sentence(text, patterns)) != text}),
            "amendment": contents["amendment"] | {"rewording": rewording},
            "is_undeclared": False,
        }

    def _inputs(self, kind: str, parameters: Described, contents: Described) -> _Inputs:
        """As each analysis chose its defaults, among what it read or else among all that there was."""
        read = [name for _, name in contents["reads"]] or list(self.labels)

        def usual(*names: str) -> str:
            return next((name for name in names if name in read), "")

        is_by_gene = kind in ("differential_expression", "enrichment", "pseudospace", "find_trajectory")
        regions = parameters.get("by") or usual("zone", "hub", *["cell_type"] * is_by_gene, "annotation")
        types = parameters.get("label") or usual(STATES, "cell_type") or regions
        if kind == "subcluster":
            types = parameters.get("column") or read[0]
        return _Inputs(
            types,
            parameters.get("regions") or usual("label") if kind == "validate" else regions,
            parameters.get("group") or usual("group"),
            parameters.get("patient") or usual("patient", SECTION),
        )

    def _meaning(
        self, slot: str, name: str, known: dict[str, Meaning], inputs: _Inputs, contents: Described
    ) -> Meaning | None:
        meaning = Detail("zone", "level") if name.startswith("zone_level_") else known.get(name)
        if meaning is None or meaning.slot != slot:
            meaning = known["*"] if slot == "table" else Matrix() if slot == "matrix" else None
        is_derived = isinstance(meaning, Table) and meaning.basis == "rows" and not meaning.is_counted
        if is_derived and isinstance(meaning, Table) and meaning.derived_from is None:
            taken = [name for slot, name in contents["reads"] if slot == "column" or name == STATES]
            return replace(meaning, derived_from=taken or [name for name in vars(inputs).values() if name])
        return meaning

    def _filled_in(
        self, at: int, slot: str, name: str, places: Any, meaning: Meaning, in_text: dict[str, tuple[str, ...]]
    ) -> Meaning:
        templates, opaque = {}, set(meaning.opaque)
        for place, (pattern, *labellings) in in_text.items():
            if slot == "table":
                texts = [text for column in places if column["name"] == place for text in self.texts(at, name, column)]
            else:
                texts = [] if place else places if slot == "matrix" else self.texts(at, "", places)
            owners = self._owners(labellings)
            if len(owners) < sum(len(self._owners([each])) for each in set(labellings)):
                opaque |= set(labellings)  # two of them share a label
            elif marked := sorted(new for text in texts if (new := _with_placeholders(text, pattern, owners)) != text):
                templates[place] = marked
        if isinstance(meaning, Labelling):
            meaning = Labelling([label for label in self.labels[name]() if NUMBERED_1.fullmatch(label)])
        if isinstance(meaning, Table):
            meaning = for_columns(meaning, (column["name"] for column in places))
        return replace(meaning, templates=templates, opaque=sorted(opaque - {""}))

    def _model(self, kind: str, parameters: Described, inputs: _Inputs, contents: Described) -> Meaning | None:
        gives = {"annotate": "cell_type", "find_zones": "zone", "find_hubs": "hub", "deconvolve": STATES}.get(kind)
        if gives:
            self.meanings[key_of(MODEL, gives)] = MODELS_1.get(gives) or Model(gives, {"states": inputs.types}), {}
        gives = gives or parameters.get("column") or next((name for _, name in contents["reads"]), "")
        return self.meanings.get(key_of(MODEL, gives), (None,))[0]

    def _owners(self, labellings: Sequence[str]) -> dict[str, str]:
        return {label: each for each in labellings if each in self.labels for label in self.labels[each]()}

    def _sentence(self, text: str, patterns: Sequence[tuple[str, ...]]) -> str:
        for pattern, *labellings in patterns:
            if re.fullmatch(pattern, text):
                return _with_placeholders(text, pattern, self._owners(labellings))
        return text


def _parts_of_1(contents: Described) -> Iterator[tuple[str, str, Any]]:
    yield from (("column", column["name"], column) for column in contents["obs"])
    yield from (("matrix", name, labels) for name, labels in contents["matrices"].items())
    yield from (("table", name, columns) for name, columns in contents["tables"].items())


def _with_placeholders(text: str, pattern: str, owners: dict[str, str]) -> str:
    """The pattern's one group is a list of labels."""
    if not owners or not (found := re.fullmatch(pattern, text)):
        return text
    labels = "|".join(map(re.escape, sorted(owners, key=len, reverse=True)))
    listed = re.sub(
        f"(^|{JOINERS_1})({labels})(?=$|{JOINERS_1})", lambda it: it[1] + mention(owners[it[2]], it[2]), found[1]
    )
    return text[: found.start(1)] + listed + text[found.end(1) :]


JOINERS_1 = r", |; | \+ | → | with | or | and | in | around | \(\d+\)(?:, )?"
NUMBERED_1 = re.compile(r"(cluster |zone_|Hub )\d+")
MODELS_1 = {
    "cell_type": Model("cell_type", {"classes": "cell_type"}, pools=True, classes="lineages"),
    "zone": Model("zone"),
    STATES: Model(STATES, {"states": STATES}),
}


def _meanings_of_1(kind: str, parameters: Described, inputs: _Inputs) -> dict[str, Meaning]:
    """Under "*" stands that of any other table."""
    types, regions = inputs.types, inputs.regions
    usual = dict.fromkeys(("state", "partner", "sender", "receiver"), types) | {
        "region": regions,
        "patient": inputs.patient,
    }
    usual |= dict.fromkeys(("group", "case", "control"), inputs.group)
    counted = {"rows": declare.FULL_COUNT, "share": declare.FRACTION}
    spill = {"spillover": Table({"cell_type": types if amends(kind) else "cell_type"}, "fit")}
    known: dict[str, Meaning] = {}
    match kind:
        case "deconvolve":
            known = _fit_of_1()
        case "annotate":
            known = _cell_types_of_1() | spill
        case "correct_spillover":
            known = {**spill, "source_profiles": declare.OF_FIT}
        case "subcluster":
            known = dict.fromkeys(("subcluster_markers", "subcluster_profiles"), by_label("subcluster", types, "gene"))
        case "find_zones" | "predict_zones":
            known = _zones_of_1()
        case "find_hubs":
            pooled = {"amount": SUM, "share": mean(), "share_of_state": SUM, "enrichment": mean()}
            known = {
                "hub": Labelling(),
                "hub_status": Detail("hub", "status"),
                "hub_composition": Table({"hub": "hub", "state": types, **pooled}, derived_from=()),
                "hub_composition_by_section": Table({"state": types}, derived_from=()),
                "hub_markers": by_label("hub", "hub", "gene", ranks="markers"),
                "hub_frequency": Table({SECTION: SECTION, "hub": "hub", **counted}),
                **{f"hub_frequency_by_{by}": Table({by: by, "hub": "hub", **counted}) for by in ("patient", "group")},
            }
        case "check_quality":
            flags = Table({SECTION: SECTION, "quality": "quality", "rows": declare.COUNT})
            known = {"quality": Labelling(), "quality_flags": flags, "*": Table(basis="sections", derived_from=())}
        case "find_regions":
            known = {
                "tumour_band": Labelling(),
                "tumour_region": Labelling(),
                "tumour_border": Table(basis="sections", derived_from=()),
                "tumour_band_frequency": Table({SECTION: SECTION, "band": "tumour_band", **counted}),
                "tumour_region_frequency": Table({SECTION: SECTION, "region": "tumour_region", **counted}),
            }
            usual |= {"band": "tumour_band", "region": "tumour_region", "hub": regions or "tumour_region"}
        case "audit_markers":
            known = {
                "anchor": Labelling(),
                "signature_scores": Matrix("anchor"),
                "signature_prior": Matrix("anchor", SHARES),
                "anchors": Table({"state": "anchor"}),
                "*": Table({"state": "anchor", "closest_state": "anchor"}, "input"),
            }
        case "find_archetypes":
            known = {
                "archetype": Labelling(),
                "archetype_community": Detail("archetype"),
                "archetype_status": Detail("archetype", "status"),
                "archetype_weights": Matrix("archetype", SHARES),
                "markers": Table({} if parameters.get("markers") else {"state": "archetype"}, "input"),
                "archetypes": Table({"archetype": "archetype", "share": average("archetype_weights")}, "labels"),
                "*": Table({"archetype": "archetype"}, "input"),
            }
        case "derive_markers":
            known = {"separability": Table({"state": types, "other_state": types}, "fit")}
            known["*"] = by_label("state", types, "gene")
        case "review_states" | "score_pathways":
            known = {"*": declare.OF_FIT}
        case "validate":
            known, usual["state"] = {"verdicts": by_label("state", STATES)}, STATES
        case "score_fit":
            usual = {"fitted_as": STATES, "state": STATES}
        case "compare_composition":
            del usual["state"]
        case "compare_imaging":
            known, usual = {"imaged_proportions": Matrix(STATES, SHARES)}, {"state": STATES, "region": "hub"}
        case "pseudospace":
            known = dict.fromkeys(("pseudospace_proportions", "pseudospace_tumour_anchors"), Table({"name": STATES}))
        case "find_trajectory":
            known = {"trajectory_branch": Labelling()}
            usual |= {"branch": "trajectory_branch", regions: regions}
        case "tumour_heterogeneity":
            known, usual["other_section"] = {"tumour_anchor": Detail(STATES)}, SECTION
        case "copy_number":
            known = {"copy_number_clone": Labelling()}
            usual |= dict.fromkeys(("clone", "left", "right"), "copy_number_clone")
        case "map_clones":
            known, usual["clone"] = {"tcr_clone": Labelling()}, "tcr_clone"
        case "umap" | "latent_density":
            usual["cell_type"] = "cell_type"
    return {"*": Table(usual)} | known


def _fit_of_1() -> dict[str, Meaning]:
    surest = ("present", "uncertain", "absent")
    figures = {
        "mean_proportion": average(STATES, "group_proportions"),
        "share_of_spots_present": average("detection", "group_detection", equals=1),
    }
    overall = figures | {"call": first(*surest, among="section_states")}
    return {
        **dict.fromkeys((STATES, "proportions_low", "proportions_high", "group_proportions"), Matrix(STATES, SHARES)),
        **dict.fromkeys(("presence", "detection", "group_detection"), Matrix(STATES, MAX)),
        "states": Table({"state": STATES, "interval_width": mean(), "rna_per_cell": mean(), **overall}, "fit"),
        "state_groups": Table({"states": STATES, **overall}, "fit"),
        "section_states": Table({"state": STATES, "call": first(*surest), "marker_fold": MAX, **figures}, "fit"),
        "state_profiles": Table(basis="fit", headings=Matrix(STATES, mean("rna_per_cell", of="states"))),
        **dict.fromkeys(("markers", "driver_genes", "marker_audit", "state_checks"), by_label("state", STATES, "gene")),
        "discovery": Table({"state": STATES, "nearest": STATES}, "input"),
        "section_background": declare.OF_SECTIONS,
        "*": Table({"state": STATES, "other_state": STATES}, "fit"),
    }


def _cell_types_of_1() -> dict[str, Meaning]:
    types = {"cell_type": "cell_type"}
    mixing = {"tissue_cells": SUM, "reference_cells": SUM, "reference_neighbours": mean("tissue_cells")}
    return {
        "cell_type": Labelling(),
        "cell_type_confidence": Detail("cell_type", "score"),
        "cell_type_status": Detail("cell_type", "status"),
        "cell_type_runner_up": Detail("cell_type", "runner_up"),
        "cell_lineage": Detail("cell_type", "class"),
        "cell_type_counts": declare.label_counts("cell_type"),
        "cells_set_aside": Table({**types, "reason": KEY, "cells": SUM}, "sections", derived_from=()),
        "cell_type_markers": by_label("cell_type", "cell_type", "gene", ranks="markers"),
        "cell_type_profiles": by_label("cell_type", "cell_type", "gene", ranks="profiles"),
        **dict.fromkeys(("cell_type_attribution", "cluster_stability"), by_label("cell_type", "cell_type", "gene")),
        "modality_mixing": Table({**types, **mixing}, "fit"),
        "*": Table({**types, "state": "cell_type"}, "input"),
    }


def _zones_of_1() -> dict[str, Meaning]:
    tables = ("zone_genes", "zone_leading_genes", "zone_stability", "zone_verdicts")
    return {
        "zone": Labelling(),
        "zone_confidence": Detail("zone", "score"),
        "zone_status": Detail("zone", "status"),
        "zone_embedding": Matrix("zone", PARTS),
        "zone_chances": Matrix("zone", SHARES),
        "zone_counts": declare.label_counts("zone"),
        "zone_levels": Table({"label": PARTS, "within": PARTS}, derived_from=()),
        "zone_familiarity": declare.OF_SECTIONS,
        **dict.fromkeys(tables, by_label("zone", "zone", "gene")),
        "*": declare.OF_FIT,
    }


def _texts_of_1(kind: str, inputs: _Inputs) -> dict[tuple[str, str], tuple[str, ...]]:
    """Where labels stand within other text. For a part's name and a column: a pattern, then labellings."""
    types, regions, whole, level = inputs.types, inputs.regions, "(.+)", (r"(.+?)(?:\.\d+)?", "zone")
    compared: dict[str, dict[str, tuple[str, ...]]] = {
        "compare_composition": dict.fromkeys(("state", "feature"), (whole, types, regions)),
        "compare_colocalisation": {"feature": (whole, types)},
        "compare_signalling": {"feature": (r"[^(]+ \((.+)\)", types)},
    }
    return {
        **{(".+", column): pattern for column, pattern in compared.get(kind, {}).items()},
        ("cell_lineage", ""): (whole, "cell_type"),
        ("spillover", "from_type"): (whole, types if amends(kind) else "cell_type"),
        (r"zone_level_\d+", ""): level,
        ("zone_levels", "label"): level,
        ("zone_levels", "within"): level,
        ("zone_leading_genes", "gene"): (".+? [↑↓] (.+)", "zone"),
        ("group_(proportions|detection)", ""): (whole, STATES),
        ("state_groups", "states"): (whole, STATES),
        ("section_states", "state"): (r"(.+ \+ .+)", STATES),
        ("discovery", "verdict"): ("(?:takes markers from|a variant of) (.+)", STATES),
        ("state_(expression|counts)", ""): (".+? in (.+)", STATES),
        ("local_moran", ""): (whole, types),
        ("moran|distance_profiles", "feature"): (whole, types),
        ("signalling_leading", "sender_to_receiver"): (whole, types),
        ("differential_expression|leading_genes|enrichment|leading_sets", "versus"): (whole, regions),
        ("leading_genes", "place"): (whole, STATES, regions),
        ("association", "x"): (whole, STATES),
        ("association", "y"): (whole, STATES),
        ("mixing", "label"): (whole, STATES, "zone", "hub", "cell_type", "annotation"),
    }


def _sentences_of_1(kind: str, inputs: _Inputs) -> Iterator[tuple[str, ...]]:
    """The notes, titles and captions that name labels."""
    types = {"annotate": "cell_type", "deconvolve": STATES, "validate": STATES}.get(kind, inputs.types)
    openings = "These (?:states|clusters)|Doubtful, since|Unreliable, since|By their names|The reference has too few"
    yield f"(?:{openings}|Discovered and added)[^:]*: (.+)\\.", types
    yield r"Even the reference's own cells [^:]*: (.+)\. Trust each .*", types
    yield r"Most fits drew (.+) otherwise\..*", "zone"
    yield r"No imaged type stands for (.+); the other .*", STATES
    yield r"(.+) was not tested\..*", inputs.regions
    yield "(?:By distance from )(.+)", types
    if kind == "cross_k":
        yield "(.+ around .+)", types
    if kind.startswith("compare_"):
        yield r"\w+ against (.+)", inputs.group
        yield r"Each point is .* Above 0 is more than (.+?)\. These .*", inputs.group
        yield r"Patients compared: (.+?)(?:; \d+ are in both.*)?\.", inputs.group
