"""A state machine that interleaves every action on a few items, and compares the result with a reference model.

The model shares no code with goldset.
"""

import tempfile
import uuid
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from goldset.domain.reporting import ignore_progress
from goldset.errors import ConflictError, InvalidInputError
from goldset.services.maintenance.integrity import find_derived_data_problems

ANNOTATOR_NAMES = ("first", "second", "third")
NG, OK, ASK, EXCLUDE = 0, 1, "ask", "exclude"
CATEGORIES = {"a": None, "b": "violation", "c": "trap"}
annotator_names, item_ids, indexes = (
    st.sampled_from(ANNOTATOR_NAMES),
    st.sampled_from(list(CATEGORIES)),
    st.integers(0, 99),
)
decision_values = st.sampled_from([NG, OK, EXCLUDE])
# Each is (label, confidence, clause codes). A code is one letter.
annotation_values = st.sampled_from(
    [
        *[(OK, 5, ""), (OK, 3, "A"), (OK, 4, "B"), (OK, 2, ""), (ASK, None, "")],
        *[(NG, 4, "A"), (NG, 5, "AB"), (NG, 5, "B"), (NG, 4, "")],
    ]
)


@dataclass
class ItemModel:
    category: str | None
    round: int = 1
    extra_slot_count: int = 0
    is_started: bool = False
    annotations: dict = field(default_factory=dict)
    decisions: list = field(default_factory=list)
    decision_clauses: list = field(default_factory=list)  # one set for each of `decisions`


@dataclass
class ItemHistory:
    """The state of an item that survives reopening."""

    change_count: int = 0
    decisions: set = field(default_factory=set)
    annotated_labels: set = field(default_factory=set)
    categories: set = field(default_factory=set)


@dataclass(eq=False)
class LeaseModel:
    assignment: int
    annotator: str
    id: str
    round: int
    is_live: bool = True
    is_expired: bool = False
    revision: int = 0


class ProjectStateMachine(RuleBasedStateMachine):
    def __init__(self, workspace):
        super().__init__()
        self.workspace, self.name, self.quorum, self.labels = workspace, uuid.uuid4().hex, 2, ["NG", "OK"]
        self.project_id = workspace.projects.create(self.name).id
        self.needs_same_clauses = True
        workspace.projects.change_settings(self.name, needs_clause=False)
        for code in "AB":
            workspace.policy.write(self.name, code, title="A clause")
        workspace.imports.add(
            self.name, [{"id": id, "text": id, "category": item_category} for id, item_category in CATEGORIES.items()]
        )
        self.annotation_apis = {
            n: workspace.acting_as(workspace.people.add(self.name, n, "annotator").name).desk for n in ANNOTATOR_NAMES
        }
        self.items = {id: ItemModel(category) for id, category in CATEGORIES.items()}
        self.leases, self.releases, self.history, self.submission_count = [], {}, set(), 0
        self.item_histories = {id: ItemHistory() for id in CATEGORIES}
        self.decision_files, self.pages, self.release_contents = [], [], []

    def compute_state(self, id):
        """Return the item's expected state and gold label."""
        item = self.items[id]
        labels = {label for label, _, _ in item.annotations.values()}
        if item.decisions:
            return ("excluded", None) if item.decisions[-1] == EXCLUDE else ("gold", item.decisions[-1])
        if ASK not in labels and len(item.annotations) < self.quorum + item.extra_slot_count:
            return "open", None
        valid_label_sets = {None: [{NG}, {OK}], "violation": [{NG}], "trap": [{OK}]}[item.category]
        is_unanimous = labels in valid_label_sets and all(value[1] > 2 for value in item.annotations.values())
        if self.needs_same_clauses and len({codes for _, _, codes in item.annotations.values() if codes}) > 1:
            is_unanimous &= labels != {NG}
        return ("gold", labels.pop()) if is_unanimous else ("disputed", None)

    def compute_gold_clauses(self, id):
        """Return the expected sets of the gold's clauses and unknown clauses."""
        item, (_, gold) = self.items[id], self.compute_state(id)
        if gold is not None and item.decisions and item.decision_clauses[-1]:
            return item.decision_clauses[-1], set()
        code_sets = [set(codes) for label, _, codes in item.annotations.values() if label == gold and codes]
        all_codes = set().union(*code_sets)
        gold_codes = all_codes.intersection(*code_sets) if gold == NG else all_codes
        return gold_codes, all_codes - gold_codes

    def can_assign(self, id, annotator):
        item, leased_count = self.items[id], sum(lease.is_live and lease.id == id for lease in self.leases)
        has_open_slot = len(item.annotations) + leased_count < self.quorum + item.extra_slot_count
        return self.compute_state(id)[0] == "open" and annotator not in item.annotations and has_open_slot

    @rule(annotator=annotator_names)
    def take_next_item(self, annotator):
        own_lease = None
        for lease in (lease for lease in self.leases if lease.is_live):
            if lease.annotator == annotator and self.compute_state(lease.id)[0] == "open":
                own_lease, lease.is_expired = lease, False
            elif lease.annotator == annotator or lease.is_expired:
                lease.is_live = False
        assigned_item = self.annotation_apis[annotator].next(self.name)
        if own_lease:
            assert assigned_item.assignment == own_lease.assignment
        elif assigned_item:
            id = assigned_item.content.text
            assert self.can_assign(id, annotator), "the item was assigned more often than its quorum"
            self.leases.append(own_lease := LeaseModel(assigned_item.assignment, annotator, id, self.items[id].round))
        else:
            assert not any(self.can_assign(id, annotator) for id in self.items), "an assignable item was not assigned"
        self.last_lease = own_lease

    @rule(annotator=annotator_names, annotation=annotation_values)
    def annotate_next_item(self, annotator, annotation):
        self.take_next_item(annotator)
        if self.last_lease:
            self.submit_annotation(self.last_lease, annotation)

    @precondition(lambda self: self.leases)
    @rule(index=indexes, annotation=annotation_values)
    def submit_late_or_edit(self, index, annotation):
        self.submit_annotation(self.leases[index % len(self.leases)], annotation)

    def submit_annotation(self, lease, annotation):
        item, (label, confidence, codes) = self.items[lease.id], annotation
        live_leases = [
            other_lease
            for other_lease in self.leases
            if other_lease.is_live and (other_lease.annotator, other_lease.id) == (lease.annotator, lease.id)
        ]
        is_accepted = lease.round == item.round and (
            lease.revision or live_leases or self.can_assign(lease.id, lease.annotator)
        )
        arguments = {"assignment": lease.assignment, "confidence": confidence, "revision": lease.revision}
        arguments |= {"label": None if label == ASK else self.labels[label], "ask_owner": label == ASK}
        arguments["clauses"] = list(codes)
        with assert_conflict_unless(is_accepted):
            for _ in range(2):
                saved = self.annotation_apis[lease.annotator].submit(
                    self.name, rationale=f"Annotation {self.submission_count}", **arguments
                )
                assert saved.revision == lease.revision + 1
            item.annotations[lease.annotator], item.is_started = annotation, True
            self.item_histories[lease.id].annotated_labels.add(label)
            self.item_histories[lease.id].change_count += 1
            lease.revision, self.submission_count = saved.revision, self.submission_count + 1
            for other_lease in live_leases:
                other_lease.is_live = False

    @rule(annotator=annotator_names)
    def skip_next_item(self, annotator):
        self.take_next_item(annotator)
        if self.last_lease:
            self.annotation_apis[annotator].skip(self.name, assignment=self.last_lease.assignment)
            self.last_lease.is_live, self.items[self.last_lease.id].is_started = False, True

    @rule()
    def expire_leases(self):
        with self.workspace.database.write() as connection:
            connection.exec_driver_sql(f"UPDATE assignments SET expires_at = 0 WHERE project_id = {self.project_id}")
        for lease in self.leases:
            lease.is_expired = True

    @rule(id=item_ids, decision=decision_values, codes=st.sampled_from(["", "A", "AB"]))
    def decide_item(self, id, decision, codes, **options):
        verdict = {"exclude": True} if decision == EXCLUDE else {"label": self.labels[decision]}
        verdict["clauses"] = list(codes)
        self.workspace.items.decide(self.name, id, rationale=f"Decision {len(self.history)}", **verdict, **options)
        self.record_decision(id, decision, codes)

    def record_decision(self, id, decision, codes=""):
        self.items[id].decision_clauses.append(set(codes))
        self.items[id].decisions.append(decision)
        self.item_histories[id].decisions.add(decision)
        self.item_histories[id].change_count += 1

    @rule(id=item_ids)
    def undo_decision(self, id, **options):
        with assert_conflict_unless(self.items[id].decisions):
            self.workspace.items.undo(self.name, id, **options)
            self.items[id].decisions.pop()
            self.items[id].decision_clauses.pop()
            self.item_histories[id].change_count += 1

    @rule(id=item_ids)
    def reopen_item(self, id, **options):
        self.workspace.items.reopen(self.name, [id], **options)
        self.items[id] = ItemModel(self.items[id].category, self.items[id].round + 1, is_started=True)
        self.item_histories[id].change_count += 1
        for lease in self.leases:
            lease.is_live &= lease.id != id

    @rule(id=item_ids)
    def request_extra_annotation(self, id):
        item = self.items[id]
        has_owner_request = any(label == ASK for label, _, _ in item.annotations.values())
        with assert_conflict_unless(
            self.compute_state(id)[0] != "open" and not item.decisions and not has_owner_request
        ):
            self.workspace.items.ask_one_more(self.name, id)
            item.extra_slot_count = len(item.annotations) + 1 - self.quorum
            self.item_histories[id].change_count += 1

    @rule(id=item_ids, category=st.sampled_from(["violation", "trap"]), from_file=st.booleans())
    def change_category(self, id, category, from_file):
        item, history = self.items[id], self.item_histories[id]
        is_stale = from_file and category != item.category and category in history.categories
        if from_file:
            result = self.workspace.imports.add(self.name, [{"id": id, "category": category}], update=True)
            assert result.stale == ((id,) if is_stale else ())
        else:
            self.workspace.items.set_category(self.name, [id], category)
        if category != item.category and not is_stale:
            history.categories.add(item.category)
            history.change_count += 1
            item.category = category

    @rule(id=item_ids, decision=decision_values, update=st.booleans())
    def import_decision_file(self, id, decision, update):
        self.decision_files.append((id, decision))
        self.apply_decision_file(id, decision, update)

    @precondition(lambda self: self.decision_files)
    @rule(index=indexes, update=st.booleans())
    def import_old_decision_file(self, index, update):
        self.apply_decision_file(*self.decision_files[index % len(self.decision_files)], update)

    def apply_decision_file(self, id, decision, update):
        history = self.item_histories[id]
        is_change = self.compute_state(id) != (("excluded", None) if decision == EXCLUDE else ("gold", decision))
        restores_decision = is_change and decision in history.decisions
        needs_update = is_change and not restores_decision and bool(self.items[id].decisions) and not update
        rows = [{"id": id, "decision": EXCLUDE if decision == EXCLUDE else self.labels[decision]}]
        try:
            stale_ids = self.workspace.imports.resolve(self.name, rows, update=update).stale
        except InvalidInputError:
            assert needs_update
            return
        if stale_ids:  # The model does not track whether an annotated label was unanimous gold.
            assert is_change
            assert decision in history.decisions | history.annotated_labels
        elif is_change:
            assert not restores_decision
            assert not needs_update
            self.record_decision(id, decision)

    @precondition(lambda self: self.releases)
    @rule(index=indexes, update=st.booleans())
    def import_old_export(self, index, update):
        """Import an earlier export. The model is not updated, so the invariant fails if that changes any item."""
        version = f"v{index % len(self.releases)}"
        gold, labels, _ = self.releases[version]
        if labels != tuple(self.labels):
            return
        with tempfile.TemporaryDirectory() as directory:
            self.workspace.releases.export(self.name, version, path := Path(directory, "export.jsonl"))
            result = self.workspace.imports.add(self.name, path, update=update)
        assert result.updated == 0
        assert {id for id, label in gold.items() if self.compute_state(id) != ("gold", labels.index(label))} <= set(
            result.stale
        )

    @rule(id=item_ids)
    def open_page(self, id):
        self.pages.append((id, self.workspace.items.get(self.name, id).revision, self.item_histories[id].change_count))

    @precondition(lambda self: self.pages)
    @rule(index=indexes, action=st.sampled_from([NG, OK, EXCLUDE, "undo", "reopen"]))
    def submit_page(self, index, action):
        id, revision, change_count = self.pages[index % len(self.pages)]
        is_current = change_count == self.item_histories[id].change_count
        if action == "undo" and not self.items[id].decisions:
            return
        with assert_conflict_unless(is_current):
            if action == "undo":
                self.undo_decision(id, base_revision=revision)
            elif action == "reopen":
                self.reopen_item(id, base_revisions={id: revision})
            else:
                self.decide_item(id, action, "", base_revision=revision)

    @rule(quorum=st.integers(1, 3))
    def change_quorum(self, quorum):
        self.quorum = self.workspace.projects.change_rules(self.name, quorum=quorum).quorum

    @rule(is_required=st.booleans())
    def change_clause_rule(self, is_required):
        self.workspace.projects.change_rules(self.name, needs_same_clauses=is_required)
        self.needs_same_clauses = is_required

    @rule(id=item_ids)
    def check_gold_clauses(self, id):
        item = self.workspace.items.get(self.name, id)
        assert (set(item.clauses), set(item.unknown_clauses)) == self.compute_gold_clauses(id)

    @rule()
    def rename_label(self):
        old, self.labels[OK] = self.labels[OK], "Fine" if self.labels[OK] == "OK" else "OK"
        self.workspace.projects.rename_label(self.name, old, self.labels[OK])

    @rule(skip=st.booleans())
    def create_release(self, skip):
        states = {id: self.compute_state(id) for id in self.items}
        gold = {id: self.labels[label] for id, (state, label) in states.items() if state == "gold"}
        has_unsettled_items = any(
            s == "disputed" or (s == "open" and self.items[id].is_started) for id, (s, _) in states.items()
        )
        with assert_conflict_unless(gold and (skip or not has_unsettled_items)):
            release = self.workspace.releases.create(self.name, f"v{len(self.releases)}", skip_unsettled=skip)
            self.releases[release.version] = gold, tuple(self.labels), release.hash
            clauses = {id: self.compute_gold_clauses(id) for id in gold}
            stored = self.workspace.releases.gold(self.name, release.version)
            columns = (stored.read_column(name).to_pylist() for name in ("id", "clauses", "unknown_clauses"))
            assert {
                id: (set(codes or ()), set(unknown_codes or ()))
                for id, codes, unknown_codes in zip(*columns, strict=True)
            } == clauses
            content = gold, tuple(self.labels), clauses
            self.release_contents.append((content, release.hash))
            assert all((other == content) == (hash == release.hash) for other, hash in self.release_contents)

    @invariant()
    def check_states_and_history(self):
        in_project = f"item_id >> 32 = {self.project_id}"
        with self.workspace.database.read() as connection:
            read = connection.exec_driver_sql
            states = read(
                f"SELECT external_id, state, gold FROM item_states JOIN items ON id = item_id WHERE {in_project}"
            ).all()
            annotation_rows = read(
                f"SELECT id, item_id, member_id, label, confidence, rationale FROM annotations WHERE {in_project}"
            )
            annotation_rows = set(annotation_rows)
            decision_rows = set(
                read(f"SELECT id, item_id, verdict, label, rationale FROM decisions WHERE {in_project}")
            )
        assert {id: (state, gold) for id, state, gold in states} == {id: self.compute_state(id) for id in self.items}
        assert len(annotation_rows) == self.submission_count
        assert self.history <= annotation_rows | decision_rows
        self.history = annotation_rows | decision_rows

    def teardown(self):
        for version, (gold, _, hash) in self.releases.items():
            stored = self.workspace.releases.gold(self.name, version)
            assert dict(zip(stored.ids.to_pylist(), stored.read_column("gold").to_pylist(), strict=True)) == gold
            assert self.workspace.releases.get(self.name, version).hash == hash
        project = self.workspace.projects.get(self.name)
        with self.workspace.database.read() as connection:
            assert list(find_derived_data_problems(connection, project, ignore_progress)) == []


def assert_conflict_unless(is_allowed):
    return nullcontext() if is_allowed else pytest.raises(ConflictError)


def run_state_machine(workspace, example_count, step_count, **options):
    run_state_machine_as_test(
        lambda: ProjectStateMachine(workspace),
        settings=settings(
            max_examples=example_count, stateful_step_count=step_count, deadline=None, database=None, **options
        ),
    )
