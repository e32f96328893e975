"""Build a golden set, release it, and score models against it.

The package exports its functions, the types that they and the workspace return, and the error types.
"""

# Lazy, so that scoring a file imports no database code, and `--help` imports no feature.
lazy from goldset.datasets.diff import ReleaseDiff
lazy from goldset.datasets.export import ExportResult
lazy from goldset.datasets.file_exports import AnnotationExportResult
lazy from goldset.datasets.gold_set import GoldSet
lazy from goldset.datasets.verification import Verification, verify
lazy from goldset.domain.policy import Clause, PolicyDocument
lazy from goldset.errors import (
    CancelledError,
    ConflictError,
    ForbiddenError,
    GoldsetError,
    InvalidInputError,
    MissingExtraError,
    NotFoundError,
    NotSignedInError,
    TooManyAttemptsError,
    UnavailableError,
)
lazy from goldset.importers.images import Image
lazy from goldset.interrater.report import AgreementReport, QualityReport
lazy from goldset.jobs.files import StoredFile
lazy from goldset.jobs.queue import JobStatus
lazy from goldset.judging.file_runs import JudgeRun
lazy from goldset.judging.report import JudgeAudit
lazy from goldset.judging.runner import CallPreview
lazy from goldset.overlap.result import Contamination, CorpusMatch, FileLocation, UnreadableFile
lazy from goldset.scoring.results import (
    DriftReport,
    GateResult,
    Mistake,
    PairwiseComparison,
    RunComparison,
    ScoreReport,
    SliceResult,
)
lazy from goldset.services.access import Actor, Project
lazy from goldset.services.accounts import Account, ApiToken
lazy from goldset.services.annotation.assignments import AssignedItem
lazy from goldset.services.annotation.submissions import AnnotatorProgress, AssignmentDetail, SubmissionResult
lazy from goldset.services.decisions import ResolutionCounts
lazy from goldset.services.duplicates import DuplicatePairDetail, DuplicateReport, DuplicateSearchSummary
lazy from goldset.services.events import Event
lazy from goldset.services.imports.annotators import ImportedAnnotator
lazy from goldset.services.imports.candidates import CandidateSelection
lazy from goldset.services.imports.decisions import ResolveFileResult
lazy from goldset.services.imports.execution import ImportResult
lazy from goldset.services.imports.files import ImportPreview
lazy from goldset.services.items.detail import Dispute, Item
lazy from goldset.services.items.queries import ItemSelection, ItemSummary
lazy from goldset.services.llm_tasks.handlers import GenerationResult
lazy from goldset.services.llm_tasks.repository import EndpointChoice, LlmTask, NamedEndpoint
lazy from goldset.services.maintenance.backups import BackupResult
lazy from goldset.services.maintenance.erasure import ItemErasure, PersonErasure
lazy from goldset.services.maintenance.integrity import IntegrityReport
lazy from goldset.services.maintenance.restore import RestoreResult
lazy from goldset.services.members import Invitation, MemberSummary
lazy from goldset.services.paging import Page
lazy from goldset.services.planning import ProjectPlan
lazy from goldset.services.policy.clauses import ClauseVersion, PolicyImport, PolicyPreview
lazy from goldset.services.policy.gold_links import AffectedItem, WorkedExample
lazy from goldset.services.projects import RuleChangePreview
lazy from goldset.services.releases.browsing import ReleasedItem
lazy from goldset.services.releases.repository import Readiness, Release
lazy from goldset.services.runs.holdout import HoldoutStatus
lazy from goldset.services.runs.items import RunItemPage, SuspectPage
lazy from goldset.services.runs.repository import StoredRun
lazy from goldset.services.scans import StoredScan
lazy from goldset.services.silver_audits import SamplingPlan, SilverBatch
lazy from goldset.services.status import ProjectStatus
lazy from goldset.stats.estimate import Estimate, Undefined
lazy from goldset.tabular.sources import Upload
lazy from goldset.workspace.accounts import MemberChangePreview
lazy from goldset.workspace.analysis import agreement, contamination
lazy from goldset.workspace.judging import judge_audit, judge_run
lazy from goldset.workspace.maintenance import check, restore
lazy from goldset.workspace.root import Workspace
lazy from goldset.workspace.root import open_workspace as open
lazy from goldset.workspace.scoring import compare, drift, score

__all__ = [
    "Account",
    "Actor",
    "AffectedItem",
    "AgreementReport",
    "AnnotationExportResult",
    "AnnotatorProgress",
    "ApiToken",
    "AssignedItem",
    "AssignmentDetail",
    "BackupResult",
    "CallPreview",
    "CancelledError",
    "CandidateSelection",
    "Clause",
    "ClauseVersion",
    "ConflictError",
    "Contamination",
    "CorpusMatch",
    "Dispute",
    "DriftReport",
    "DuplicatePairDetail",
    "DuplicateReport",
    "DuplicateSearchSummary",
    "EndpointChoice",
    "Estimate",
    "Event",
    "ExportResult",
    "FileLocation",
    "ForbiddenError",
    "GateResult",
    "GenerationResult",
    "GoldSet",
    "GoldsetError",
    "HoldoutStatus",
    "Image",
    "ImportPreview",
    "ImportResult",
    "ImportedAnnotator",
    "IntegrityReport",
    "InvalidInputError",
    "Invitation",
    "Item",
    "ItemErasure",
    "ItemSelection",
    "ItemSummary",
    "JobStatus",
    "JudgeAudit",
    "JudgeRun",
    "LlmTask",
    "MemberChangePreview",
    "MemberSummary",
    "MissingExtraError",
    "Mistake",
    "NamedEndpoint",
    "NotFoundError",
    "NotSignedInError",
    "Page",
    "PairwiseComparison",
    "PersonErasure",
    "PolicyDocument",
    "PolicyImport",
    "PolicyPreview",
    "Project",
    "ProjectPlan",
    "ProjectStatus",
    "QualityReport",
    "Readiness",
    "Release",
    "ReleaseDiff",
    "ReleasedItem",
    "ResolutionCounts",
    "ResolveFileResult",
    "RestoreResult",
    "RuleChangePreview",
    "RunComparison",
    "RunItemPage",
    "SamplingPlan",
    "ScoreReport",
    "SilverBatch",
    "SliceResult",
    "StoredFile",
    "StoredRun",
    "StoredScan",
    "SubmissionResult",
    "SuspectPage",
    "TooManyAttemptsError",
    "UnavailableError",
    "Undefined",
    "UnreadableFile",
    "Upload",
    "Verification",
    "WorkedExample",
    "Workspace",
    "agreement",
    "check",
    "compare",
    "contamination",
    "drift",
    "judge_audit",
    "judge_run",
    "open",
    "restore",
    "score",
    "verify",
]
