"""Merging a bundle's rows, which wait in tables named `new_*`. What is here already is matched, and what clashes is renamed."""

import json
import logging
import re
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

import pyarrow as pa

from seerdb.core.errors import first_few, one_per_line
from seerdb.core.hashing import digest
from seerdb.core.secrets import HIDDEN
from seerdb.store.database import id_of
from seerdb.store.matching import Row, dataset_differences, nearest_dataset, other_rules, same_dataset, sized_datasets
from seerdb.store.quotes import insert_quotes, stored_quotes
from seerdb.store.shared_labels import pass_labels_on
from seerdb.store.sql import Connection, literal
from seerdb.store.upkeep import RUN_TABLES

log = logging.getLogger("seerdb")

_NAMES = (
    "('former_name', 'bundle_name')"  # kinds of annotation; the second is a run's name in the bundle that it came in
)
# The bundle's runs and ours that began as one, and whether ours has all of the other's samples and answers.
_RELATED = f"""
    WITH their_names AS (SELECT run_id, run FROM new_runs UNION SELECT run_id, key FROM new_annotations WHERE kind IN {_NAMES}),
    our_names AS (SELECT run_id, run FROM _runs UNION SELECT run_id, key FROM _annotations WHERE kind IN {_NAMES}),
    related AS MATERIALIZED (
        SELECT DISTINCT n.run_id AS theirs, r.run_id AS ours, n.run AS name, r.run, dataset,
            n.n_samples <= r.n_samples AS has_samples
        FROM their_names t JOIN our_names o USING (run) JOIN new_runs n ON n.run_id = t.run_id JOIN _runs r ON r.run_id = o.run_id
        JOIN _datasets d ON d.dataset_id = r.dataset_id
        WHERE n.created_at = r.created_at
    ),
    answers AS (
        SELECT theirs, ours, position, role, reading, nll, reply
        FROM related JOIN new_steps ON run_id = theirs JOIN new_results USING (request)
    ),
    ours_too AS (
        SELECT theirs, ours, position, role, reading, nll, reply FROM related JOIN _steps ON run_id = ours JOIN _results USING (request)
    ),
    lacking AS (
        SELECT theirs, ours, count(*) AS answers FROM answers a LEFT JOIN ours_too b USING (theirs, ours, position, role)
        -- An export hides any API key in a reply.
        WHERE a.nll IS DISTINCT FROM b.nll
            OR ((a.reply, a.reading) IS DISTINCT FROM (b.reply, b.reading) AND NOT contains(a.reply, $hidden))
        GROUP BY ALL
    )
    SELECT name, run, dataset, has_samples, coalesce(answers, 0) FROM related LEFT JOIN lacking USING (theirs, ours)
    ORDER BY name <> run, run
"""
_SAME_AUDIT = """
    SELECT audit FROM (SELECT DISTINCT audit FROM _audit_labels) own WHERE NOT EXISTS (
        SELECT * EXCLUDE (audit, drawn_from) FROM new_audit_labels WHERE audit = $1
        EXCEPT SELECT * EXCLUDE (audit, drawn_from) FROM _audit_labels WHERE audit = own.audit
    ) ORDER BY audit <> $1, audit
"""
_TEXT = r"'(?:[^']|'')*'"
# Where users' SQL can only mean a run or a dataset. Elsewhere the same word may be a policy or a role.
_NAMING = re.compile(
    rf"\b(?:(?P<dataset>dataset)|run)\s*(?:(?:=|<>|!=)\s*{_TEXT}|(?:NOT\s+)?IN\s*\([\s,]*(?:{_TEXT}[\s,]*)+)"
    rf"|\b(?:compare_runs|paired_decisions|(?:un)?paired_samples)\s*\(\s*(?:{_TEXT}[\s,]*)+",
    re.IGNORECASE,
)
_ONLY_NEW = """
    -- Also for a run that is here already, which keeps the tags and the note that it has.
    INSERT INTO _annotations FROM new_annotations ANTI JOIN _annotations USING (run_id, kind, key);

    DELETE FROM new_runs WHERE run_id IN (SELECT run_id FROM _runs);
    DELETE FROM new_steps WHERE run_id NOT IN (SELECT run_id FROM new_runs);

    -- Where this database has another answer to the same request, the bundle's gets a key of its own,
    -- so that both its runs and ours keep their numbers.
    CREATE TEMP TABLE rekeyed AS
    SELECT request, md5(concat(request::VARCHAR, n.logprobs::VARCHAR, n.nll::VARCHAR, n.reply, n.cut_off, n.refusal))::UUID AS own_key
    FROM (FROM new_results SEMI JOIN new_steps USING (request)) n JOIN _results r USING (request)
    WHERE (n.logprobs, n.nll, n.reply, n.cut_off, n.refusal) IS DISTINCT FROM (r.logprobs, r.nll, r.reply, r.cut_off, r.refusal);
    UPDATE new_steps SET request = own_key FROM rekeyed WHERE new_steps.request = rekeyed.request;
    DELETE FROM new_results WHERE request IN (SELECT own_key FROM rekeyed);
    UPDATE new_results SET request = own_key FROM rekeyed WHERE new_results.request = rekeyed.request;
"""
_INSERT = """
    INSERT INTO _samples FROM new_samples ANTI JOIN _datasets USING (dataset_id) ORDER BY dataset_id, position;
    INSERT INTO _datasets FROM new_datasets ANTI JOIN _datasets USING (dataset_id);
    INSERT INTO _runs FROM new_runs;
    INSERT INTO _plans FROM new_plans SEMI JOIN new_runs USING (run_id) ORDER BY run_id, position;
    INSERT INTO _steps FROM new_steps ORDER BY run_id, position, role;
    INSERT INTO _support_weights FROM new_support_weights SEMI JOIN new_runs USING (run_id);
    INSERT INTO _gradings FROM new_gradings SEMI JOIN new_runs USING (run_id);
    INSERT INTO _verdicts FROM new_verdicts SEMI JOIN new_runs USING (run_id);
    INSERT INTO _results FROM new_results SEMI JOIN new_steps USING (request) ANTI JOIN _results USING (request);
    INSERT INTO _failures FROM new_failures SEMI JOIN new_steps USING (request) ANTI JOIN _failures USING (request);
    DELETE FROM _failures WHERE request IN (SELECT request FROM _results);
    INSERT INTO _audit_labels FROM new_audit_labels ANTI JOIN _audit_labels USING (audit);
    INSERT INTO _sample_labels FROM new_sample_labels ANTI JOIN _sample_labels USING (dataset_id, sample_id, key);
"""
_OTHER_LABELS = """
    SELECT dataset, sample_id, key
    FROM new_sample_labels n JOIN _sample_labels l USING (dataset_id, sample_id, key) JOIN _datasets USING (dataset_id)
    WHERE n.value <> l.value ORDER BY ALL
"""
_NEWLY_EXCLUDED = """
    SELECT dataset, list(sample_id ORDER BY sample_id) FROM (FROM _exclusions EXCEPT FROM excluded_before) JOIN _datasets USING (dataset)
    WHERE dataset_id IN (SELECT dataset_id FROM _runs ANTI JOIN new_runs USING (run_id)) GROUP BY dataset ORDER BY dataset
"""


@dataclass
class Merged:
    """Names here are by the names in the bundle."""

    runs: dict[str, str] = field(default_factory=dict)
    datasets: dict[str, str] = field(default_factory=dict)
    new_runs: set[str] = field(default_factory=set)  # by their names here
    # By new run: the stored one that has its name or began as the same run, and how many of its answers that one then lacks.
    rivals: dict[str, tuple[str, int | None]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def merge(connection: Connection, prefix: str) -> Merged:
    """`prefix` goes before each new run's name, and before any other name that is taken."""
    merged, stored, theirs = Merged(), sized_datasets(connection), sized_datasets(connection, "new")
    related = connection.execute(_RELATED, {"hidden": HIDDEN}).fetchall()
    _name_runs(connection, merged, related, prefix)
    _name_datasets(connection, merged, theirs, stored, {dataset for _, _, dataset, _, _ in related}, prefix)
    kept = {name: stored.get(merged.datasets[name], own) for name, own in theirs.items()}
    _move_datasets(connection, merged, theirs, kept)
    _move_runs(connection, merged, _References(merged, theirs, kept, prefix))
    _name_audits(connection, merged, prefix)
    _add_plugins(connection, merged, prefix)
    _add_quotes(connection, merged, prefix)
    connection.execute(_ONLY_NEW)
    if rekeyed := len(_column(connection, "SELECT request FROM rekeyed")):
        merged.warnings.append(
            f"{rekeyed:,} requests have other answers here than in the bundle. Each run keeps its own."
        )
    connection.execute("CREATE TEMP TABLE excluded_before AS FROM _exclusions")
    connection.execute(_INSERT)
    in_bundle = "dataset_id IN (SELECT dataset_id FROM new_datasets)"
    pass_labels_on(connection, "FROM new_sample_labels", f"NOT {in_bundle}")
    pass_labels_on(
        connection, "FROM _sample_labels ANTI JOIN new_sample_labels USING (dataset_id, sample_id, key)", in_bundle
    )
    merged.warnings += _exclusion_warnings(connection)
    if rows := connection.execute(_OTHER_LABELS).fetchall():
        labels = (f"label '{key}' on sample '{sample_id}' of '{dataset}'" for dataset, sample_id, key in rows)
        merged.warnings.append(f"The bundle has another value of {first_few(labels)}. Those here are kept.")
    for name, here in merged.datasets.items():
        if here in stored:
            if here != name:
                log.info(f"Dataset '{name}' is here already, as '{here}'.")
            elif theirs[name]["n"] == stored[here]["n"] and (rules := other_rules(theirs[name], stored[here])):
                merged.warnings.append(
                    f"Dataset '{name}' has the same samples here, and keeps its own rules:{one_per_line([*rules.values()])}"
                )
        elif ours := name if name in stored else nearest_dataset(connection, here, stored):
            merged.warnings.append(
                f"The bundle's dataset '{name}' is stored as '{here}'. It differs from '{ours}' here, "
                f"and pairs with it where samples are the same:{one_per_line(dataset_differences(connection, here, ours))}"
            )
    return merged


def _exclusion_warnings(connection: Connection) -> list[str]:
    """Exclusions are all that a bundle can change in the numbers of runs that were here."""
    return [
        f"The bundle excludes {len(ids):,} more of the samples of '{dataset}', so the runs that were here on it have "
        f"other numbers now. To take that back: {shlex.join(['seerdb', 'label', dataset, *ids, '--include'])}"
        for dataset, ids in connection.execute(_NEWLY_EXCLUDED).fetchall()
    ]


def _column(connection: Connection, query: str, *parameters: Any) -> list[Any]:
    return [value for (value,) in connection.execute(query, parameters).fetchall()]


def _free_name(wanted: str, taken: Collection[str], joiner: str = "-") -> str:
    return next(name for name in chain([wanted], (f"{wanted}{joiner}{n}" for n in count(2))) if name not in taken)


def _name_runs(connection: Connection, merged: Merged, related: list[tuple[Any, ...]], prefix: str) -> None:
    """A run that has gone on since it was loaded is another, so that no stored number moves."""
    stored, theirs = (
        set(_column(connection, "SELECT run FROM _runs")),
        _column(connection, "SELECT run FROM new_runs ORDER BY run"),
    )
    for name in theirs:
        own = [(run, has_samples, lacking) for each, run, _, has_samples, lacking in related if each == name]
        whole = [run for run, has_samples, lacking in own if has_samples and not lacking]
        if same := [run for run in whole if run not in merged.runs.values()]:
            merged.runs[name] = same[0]
            continue
        of_others = {prefix + other for other in theirs if other != name}
        merged.runs[name] = here = _free_name(prefix + name, {*stored, *of_others, *merged.runs.values()})
        merged.new_runs.add(here)
        if own:
            merged.rivals[here] = min(((run, lacking) for run, _, lacking in own), key=lambda rival: rival[1])
        elif prefix + name in stored:
            merged.rivals[here] = (prefix + name, None)


def _name_datasets(
    connection: Connection, merged: Merged, theirs: dict[str, Row], stored: dict[str, Row], grown: set[str], prefix: str
) -> None:
    for name in sorted(theirs, key=len):  # so a source comes before SOURCE:PROTOCOL, whose name follows it
        source, _, protocol = name.rpartition(":")
        wanted = f"{merged.datasets[source]}:{protocol}" if source in merged.datasets else name
        taken = {*stored, *theirs.keys() - {name}, *merged.datasets.values()}
        merged.datasets[name] = same_dataset(connection, theirs[name], stored, grown) or _free_name(
            prefix + wanted if wanted in taken else wanted, taken
        )


def _renumber(connection: Connection, names: Mapping[str, str], *columns: str) -> None:
    """All at once, since one's new name may be another's old one. A column is TABLE.COLUMN."""
    if moved := [(id_of(old), id_of(new)) for old, new in names.items() if old != new]:
        connection.register("moved", pa.table(list(map(list, zip(*moved, strict=True))), names=["old", "new"]))
        for table, column in (each.split(".") for each in columns):
            connection.execute(f"UPDATE {table} SET {column} = moved.new FROM moved WHERE {column} = moved.old")


def _followed(record: Row, theirs: dict[str, Row], kept: dict[str, Row], merged: Merged) -> Row:
    """A record of a dataset, by its name and maybe its content's hash, as that dataset is here."""
    if (name := record.get("dataset")) not in theirs:
        return record
    hashes = [each[name]["summary"]["content_sha256"] for each in (theirs, kept)]
    is_whole = record.get("content_sha256") == hashes[0] and theirs[name]["n"] == kept[name]["n"]
    return record | {"dataset": merged.datasets[name]} | ({"content_sha256": hashes[1]} if is_whole else {})


def _move_datasets(connection: Connection, merged: Merged, theirs: dict[str, Row], kept: dict[str, Row]) -> None:
    for name, own in theirs.items():
        if (manifest := own["manifest"]) and (source := manifest.get("source")):
            now = _followed(source, theirs, kept, merged)
            excluded = [_followed(each, theirs, kept, merged) for each in manifest.get("excluded", [])]
            if now != source or excluded != manifest.get("excluded", []):
                summary = own["summary"] | {"source": now["dataset"], "source_sha256": now.get("content_sha256")}
                connection.execute(
                    "UPDATE new_datasets SET summary = ?, manifest = ? WHERE dataset_id = ?",
                    [json.dumps(summary), json.dumps(manifest | {"source": now, "excluded": excluded}), id_of(name)],
                )
        connection.execute(
            "UPDATE new_datasets SET dataset = ? WHERE dataset_id = ?", [merged.datasets[name], id_of(name)]
        )
    tables = ("new_datasets", "new_samples", "new_runs", "new_audit_labels", "new_sample_labels")
    _renumber(connection, merged.datasets, *(f"{table}.dataset_id" for table in tables))


@dataclass
class _References:
    """The runs and datasets that a run's settings and provenance name."""

    merged: Merged
    theirs: dict[str, Row]
    kept: dict[str, Row]
    prefix: str

    def followed(self, settings: Row, provenance: Row) -> tuple[Row, Row]:
        names = dict(self.merged.datasets)
        changed: Row = {
            key: _followed(provenance[key], self.theirs, self.kept, self.merged)
            for key in ("tuned", "examples")
            if key in provenance
        }
        if tuned := changed.get("tuned"):
            # One that is not in the bundle has the name that a later bundle would give it.
            here = self.merged.runs.get(tuned["run"], self.prefix + tuned["run"])
            changed["tuned"] = tuned | {"run": here}
            if tuned["run"] != provenance["tuned"]["dataset"]:  # a name that is both means the dataset
                names[tuned["run"]] = here
        if matched := provenance.get("loaded", {}).get("matched"):
            here = self.merged.datasets.get(matched["dataset"], matched["dataset"])
            changed["loaded"] = provenance["loaded"] | {"matched": matched | {"dataset": here}, "benchmark": here}
        named = {
            key: names.get(value, value)
            for key, value in settings.items()
            if key.endswith("_from") and isinstance(value, str)
        }
        return settings | named, provenance | changed


def _move_runs(connection: Connection, merged: Merged, references: _References) -> None:
    for name, *texts in connection.execute("SELECT run, settings, provenance FROM new_runs").fetchall():
        before, here = tuple(map(json.loads, texts)), merged.runs[name]
        if (after := references.followed(*before)) != before:
            texts = list(map(json.dumps, after))
        connection.execute(
            "UPDATE new_runs SET run = ?, settings = ?, provenance = ? WHERE run_id = ?", [here, *texts, id_of(name)]
        )
        if here not in merged.new_runs:
            connection.execute(f"DELETE FROM new_annotations WHERE run_id = ? AND kind IN {_NAMES}", [id_of(name)])
        elif here != name:
            connection.execute(
                "INSERT INTO new_annotations SELECT ?::BIGINT, 'bundle_name', ?, '' EXCEPT FROM new_annotations",
                [id_of(name), name],
            )
    # A run that was left behind may have paid for a result, and one of ours may have its name.
    connection.execute("""
        UPDATE new_results SET paid_by = NULL WHERE paid_by NOT IN (SELECT run_id FROM new_runs) AND paid_by IN (SELECT run_id FROM _runs)
    """)
    _renumber(connection, merged.runs, "new_results.paid_by", *(f"new{table}.run_id" for table in RUN_TABLES))


def _name_audits(connection: Connection, merged: Merged, prefix: str) -> None:
    stored = _column(connection, "SELECT DISTINCT audit FROM _audit_labels")
    theirs = _column(connection, "SELECT DISTINCT audit FROM new_audit_labels ORDER BY ALL")
    taken = {*stored, *theirs}
    for name in theirs:
        if _column(connection, _SAME_AUDIT, name):
            connection.execute("DELETE FROM new_audit_labels WHERE audit = ?", [name])
        elif name in stored:
            taken.add(here := _free_name(prefix + name, taken))
            cards = _column(
                connection,
                "SELECT DISTINCT card FROM (FROM new_audit_labels EXCEPT FROM _audit_labels) WHERE audit = ? ORDER BY ALL",
                name,
            )
            connection.execute("UPDATE new_audit_labels SET audit = ? WHERE audit = ?", [here, name])
            merged.warnings.append(
                f"The bundle's audit '{name}' is stored as '{here}'. It differs from that here in cards {first_few(cards, 5)}."
            )


def _add_quotes(connection: Connection, merged: Merged, prefix: str) -> None:
    """Those that are not here yet. They follow a dataset that has another name here."""
    stored = {quote.subject: quote.score for quote in stored_quotes(connection)}
    taken = set(_column(connection, "SELECT name FROM _reported"))
    for name in _column(connection, "SELECT DISTINCT name FROM new_reported ORDER BY ALL"):
        theirs = stored_quotes(connection, name, "new_reported")
        quotes = [quote._replace(dataset=merged.datasets.get(quote.dataset, quote.dataset)) for quote in theirs]
        if other := [f"{q.model} on {q.dataset}" for q in quotes if stored.get(q.subject, q.score) != q.score]:
            merged.warnings.append(f"The bundle quotes other scores of {first_few(other)}. Those here are kept.")
        if new := [quote for quote in quotes if quote.subject not in stored]:
            taken.add(here := _free_name(prefix + name, taken) if name in taken else name)
            insert_quotes(connection, here, new)
            log.info(f"Reported numbers '{here}': {len(new):,} added from the bundle. The main table shows them.")


def _add_plugins(connection: Connection, merged: Merged, prefix: str) -> None:
    incoming = connection.execute("SELECT kind, name, digest, sql FROM new_plugins ORDER BY ALL").fetchall()
    for kind, name, own_digest, written in incoming:
        sql = [_NAMING.sub(_renaming(merged), text) for text in written]
        stored = dict(connection.execute("SELECT name, sql FROM _plugins WHERE kind = ?", [kind]).fetchall())
        here = name
        if name in stored:
            if sql in stored.values():
                continue
            taken = {*stored, *(other for each, other, _, _ in incoming if each == kind)}
            here = _free_name(re.sub("[^a-z0-9_]", "_", prefix.lower()).lstrip("0123456789_") + name, taken, "_")
            merged.warnings.append(
                f"The bundle's {kind} '{name}' is stored as '{here}', since that here has other SQL. The view `plugins` has both."
            )
        is_as_it_was = (here, sql) == (name, written)
        connection.execute(
            "INSERT INTO _plugins VALUES (?, ?, ?, ?, NULL)",
            [kind, here, own_digest if is_as_it_was else digest([kind, here, *sql]), sql],
        )
        rest = _NAMING.sub("", " ".join(written))
        if unsure := [
            old
            for old, new in chain(merged.runs.items(), merged.datasets.items())
            if old != new and literal(old) in rest
        ]:
            merged.warnings.append(
                f"The SQL of {kind} '{here}' has '{unsure[0]}' in it. If that means the bundle's run or dataset, "
                "which has another name here, correct it and add it again."
            )


def _renaming(merged: Merged) -> Callable[[re.Match[str]], str]:
    def renamed(found: re.Match[str]) -> str:
        names = {
            literal(old): literal(new) for old, new in (merged.datasets if found["dataset"] else merged.runs).items()
        }
        return re.sub(_TEXT, lambda text: names.get(text[0], text[0]), found[0])

    return renamed
