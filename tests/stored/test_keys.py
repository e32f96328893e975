"""The JSON keys of the classes in stored runs, scans, job outcomes and model tasks."""

import pytest

from goldset.datasets.diff import ReleaseDiff
from goldset.domain.replies import Reply
from goldset.importers.item_files import ColumnPreview, TableSample
from goldset.jobs.files import StoredFile
from goldset.judging.report import AnnotatorBaseline, GoldAgreement, JudgeAudit, LanguageAccuracy, SwapCounts
from goldset.judging.runner import CallFailure, JudgeRunSummary
from goldset.overlap.result import CorpusMatch, FileLocation, ScanCounts, UnreadableFile
from goldset.predictors.endpoint import Endpoint
from goldset.scoring.results import (
    BestRun,
    ClauseConfusion,
    ClauseResult,
    ClauseSummary,
    ConfusionTable,
    DriftReport,
    GateResult,
    GoldSetInfo,
    HoldoutSubmission,
    Mistake,
    PairwiseComparison,
    ProductionEstimate,
    QuotedSpan,
    RunComparison,
    ScoreReport,
    SelectedThreshold,
    SliceBreakdown,
    SliceResult,
)
from goldset.serialization import list_json_fields
from goldset.services.imports.candidates import CandidateSelection
from goldset.services.imports.decisions import ResolveFileResult
from goldset.services.imports.execution import ImportResult
from goldset.services.imports.files import ImportPreview
from goldset.services.llm_tasks.handlers import GenerationResult
from goldset.services.projects import RuleChangePreview
from goldset.services.releases.repository import Release
from goldset.services.runs.storage import RunLayout
from goldset.services.silver_audits import SilverAudit, SilverBatch
from goldset.stats.comparison import McNemar
from goldset.stats.estimate import Estimate, Undefined
from goldset.stats.judges import Bias, Consistency
from goldset.stats.scores import Calibration, CalibrationBin, OperatingPoint

# To rename a field, keep its key with `json_key`. To remove a key, write a migration.
STORED_KEYS = {
    Reply: "status raw latency_ms input_tokens output_tokens",
    ReleaseDiff: (
        "before after added removed relabelled recategorised edited unchanged labels_changed withheld "
        "clauses_changed evidence_changed fields_changed"
    ),
    TableSample: "name size sheet sheets columns rows",
    ColumnPreview: "name role example holds_labels goes_with",
    Endpoint: (
        "base_url model key_env concurrency calls_per_minute timeout temperature max_tokens input_price output_price"
    ),
    SilverBatch: "id model source created_at size silver labelled audit summary",
    SilverAudit: (
        "started_at limit pool sample allowed_errors seed settled disputed verdict errors error_rate bound promoted"
    ),
    ScanCounts: "items files bytes contaminated review too_short no_text unreadable canary",
    CorpusMatch: "id file line overlap passage part also",
    FileLocation: "file line",
    UnreadableFile: "file reason",
    ImportPreview: "sample sheets outcome refused members error problems cause",
    ResolveFileResult: "decided overruled unchanged stale blank columns dry_run",
    ImportResult: (
        "added updated unchanged stale reopened annotations gold silver batch annotators columns metadata tool "
        "notes dry_run"
    ),
    StoredFile: "id name size",
    CallFailure: "reason call_count item_ids",
    JudgeAudit: (
        "gold hash judge kind target items missing unparsed ties agreement annotators orders position verbosity "
        "self_enhancement stability translations base_language languages notes trust statement changes"
    ),
    GoldAgreement: "mcc kappa accuracy majority_baseline answered_accuracy recall fpr",
    AnnotatorBaseline: "observed kappa",
    SwapCounts: "pairs right_original right_swapped right_both consistent with_tie consistency",
    LanguageAccuracy: "language accuracy only_base_right only_this_right p_value adjusted_p",
    JudgeRunSummary: (
        "model prompt_hash items judged refused cut_off unreadable errors pending ties calls calls_by_status "
        "input_tokens output_tokens cost mean_grade notes failures"
    ),
    RuleChangePreview: "before after moved",
    Release: ("id project version items hash holdout withheld note created_at created_by withdrawn_at manifest"),
    RunLayout: "columns size threshold extra unranked notes clause_codes clause_thresholds",
    ScoreReport: (
        "run gold summary headline items missing unparsed extra metrics counts answered_only threshold mix matrix "
        "label_matrix label_metrics labels categories contamination slices curve calibration picked live "
        "mistake_count mistakes notes gates sealed holdout run_id submission per_clause clause_summary "
        "unmatched_quotes"
    ),
    ClauseResult: "title counts unknown metrics threshold picked",
    ClauseSummary: "summary unknown_cells unknown_codes wrong_reason_items confusions",
    ClauseConfusion: "gold predicted items",
    GoldSetInfo: "name hash kind labels positive sampled_share holdout",
    ConfusionTable: "labels counts",
    SliceResult: "name items mistakes metrics counts",
    SliceBreakdown: "name caption slices left_out",
    SelectedThreshold: "aim summary threshold fitted cross_fitted",
    ProductionEstimate: "rate per summary metrics",
    Mistake: (
        "id kind gold prediction score category text rationale words image answer_a answer_b fields field_types "
        "clauses unknown_clauses predicted_clauses evidence predicted_evidence unmatched_quotes"
    ),
    QuotedSpan: "clause field start end turn quote",
    GateResult: "gate passed value why",
    HoldoutSubmission: "status quota remaining",
    RunComparison: "gold summary columns runs pairs best notes",
    PairwiseComparison: (
        "a b only_a only_b p_value probability_b_better differences mcnemar items_needed detectable_difference "
        "only_a_ids only_b_ids holm_p_value better summary per_clause"
    ),
    BestRun: "aim caption metric run contenders summary",
    DriftReport: "before after gold_before gold summary shared removed relabelled added changes",
    Calibration: "error noise_floor bins",
    CalibrationBin: "low high n mean_score observed",
    McNemar: "p_value exact_p chi_square chi_square_p",
    Estimate: "value low high n method reason warning p_value",
    Undefined: "reason",
    Bias: "finding size towards away mcnemar_p fisher_p p_value adjusted_p gold_share",
    Consistency: "unanimous fleiss_kappa met",
    OperatingPoint: "threshold tp fn fp tn",
    GenerationResult: (
        "model batch added categories duplicates refused cut_off unreadable errors pending cost failures"
    ),
    CandidateSelection: "added rows scores picked dry_run",
}


@pytest.mark.parametrize("cls", STORED_KEYS, ids=lambda cls: cls.__name__)
def test_stored_class_keeps_its_keys(cls):
    """A new field needs a default, since documents that are already stored lack its key."""
    json_fields = list_json_fields(cls)
    required_keys = {field.key for field in json_fields if field.required}

    assert required_keys <= set(STORED_KEYS[cls].split()) <= {field.key for field in json_fields}
