"""Detect a table's header row, and select the column for each role.

A role's column is the one that the user named, or else one whose heading is a known synonym of the role.
"""

import re
from collections.abc import Collection, Sequence

from goldset.domain.text import normalize_text
from goldset.errors import InvalidInputError
from goldset.i18n import msg, param
from goldset.tabular.table import Table

# Each role's headings, from most to least specific. They are compared with `normalize_heading`.
_HEADINGS_BY_ROLE = {
    "id": "item_id id 項目id 審査項目id example_id sample_id case_id ad_id 広告id doc_id document_id uid uuid "
    "管理番号 識別子 データid data_id record_id row_id 管理id 案件id 投稿id post_id comment_id message_id tweet_id "
    "項目番号 広告番号 通し番号 連番 項番 番号 no #",
    "text": "text 本文 テキスト ad_text 広告文 広告テキスト 文章 content 内容 body sentence 文 prompt プロンプト "
    "input 入力 document 文書 passage instruction question 質問 広告本文 広告コピー 広告内容 ad_copy 対象テキスト "
    "審査対象 文言 投稿内容 投稿本文 投稿文 input_text comment_text review_text tweet_text tweet message utterance",
    "image": "image 画像 image_file image_path image_name 画像ファイル 画像ファイル名 img image_filename 画像パス "
    "画像名",
    "group": "group グループ group_id query クエリ query_id qid 検索語 グループid グループ名 検索クエリ 検索キーワード",
    "language": "language 言語 lang locale language_code 言語コード",
    "translation_key": "translation_key 翻訳キー 対訳キー translation_id",
    "tags": "tags タグ tag",
    "category": "category カテゴリ カテゴリー カテゴリ名 区分",
    "gold": "gold 正解 gold_label 正解ラベル ゴールド ゴールドラベル ground_truth true_label label_gold truth y_true "
    "golden_label ground_truth_label gt_label correct_label expected_label actual_label true_class 正解判定 正答 "
    "教師ラベル",
    "label": "label ラベル 判定 判定結果 verdict vote annotation アノテーション rating 評価 grade judgment judgement "
    "審査結果 評価結果 評点",
    "annotator": "annotator アノテーター アノテータ annotator_id annotator_name rater rater_id labeler labeller "
    "reviewer worker worker_id coder 判定者 評価者 審査者 作業者 担当者 rater_name reviewer_id reviewer_name "
    "evaluator assessor annotated_by labeled_by labelled_by 審査員 審査担当 審査担当者 アノテーター名 評価者名 "
    "判定者名 作業者名 作業者id 担当者名",
    "rationale": "rationale 判定理由 reason 理由 根拠 reasoning explanation justification 判断理由 判定根拠 判断根拠 "
    "審査理由",
    "confidence": "confidence 確信度 自信度 certainty",
    "clauses": "clauses 条項 clause policy_clauses 該当条項 policy_clause 違反条項 根拠条項 適用条項",
    "unknown_clauses": "unknown_clauses 不明な条項",
    "evidence": "evidence 該当箇所",
    "seconds": "seconds time_spent lead_time 所要時間 作業時間 秒数",
    "answer_a": "answer_a 回答a response_a output_a answer_1 response_1 output_1 回答1",
    "answer_b": "answer_b 回答b response_b output_b answer_2 response_2 output_2 回答2",
    "model_a": "model_a モデルa model_1",
    "model_b": "model_b モデルb model_2",
    "prediction": "prediction 予測 predicted_label 予測ラベル 予測結果 predicted pred y_pred model_label モデル判定 "
    "predictions pred_label predicted_class model_prediction 予測値 モデル予測 推論結果 推定ラベル ai判定",
    "score": "score スコア probability 確率 prob proba y_score y_prob y_proba model_score pred_score "
    "predicted_probability risk_score 予測スコア 予測確率 違反スコア 違反確率",
}
_IGNORED_CHARACTERS = re.compile(r"[\s_.\-\u200b\ufeff]+")
SAMPLE_ROWS = 50


def normalize_heading(heading: str) -> str:
    """Return the form in which headings are compared, which ignores case, width, whitespace, `_`, `.` and `-`."""
    return _IGNORED_CHARACTERS.sub("", normalize_text(heading))


SYNONYMS = {role: tuple(map(normalize_heading, names.split())) for role, names in _HEADINGS_BY_ROLE.items()}
_KNOWN_HEADINGS = {name for names in SYNONYMS.values() for name in names}


def count_known_headings(row: Sequence[str]) -> int:
    return len({normalize_heading(cell) for cell in row if len(cell) < 100} & _KNOWN_HEADINGS)


def find_header(rows: Sequence[Sequence[str]]) -> int | None:
    """Return the index of the header among a table's first `rows`, or None if they are all blank.

    Rows above the header are titles: they are narrower, and contain no known heading.
    """
    widths = [sum(1 for cell in row if cell.strip()) for row in rows]
    candidates: list[tuple[int, int]] = []
    max_width = 0
    for index, (row, width) in enumerate(zip(rows, widths, strict=True)):
        known_count = count_known_headings(row)
        if width > max_width or (
            known_count > 1 and not any(candidate_known_count for _, candidate_known_count in candidates)
        ):
            candidates.append((index, known_count))
        max_width = max(max_width, width)
    if not candidates:
        return None
    index, known_count = max(candidates, key=lambda candidate: candidate[1])
    if known_count:
        return index
    return next(
        index
        for index, _ in candidates
        if 2 * widths[index] > max_width or _is_header_with_index_column(rows[index], max_width)
    )


def _is_header_with_index_column(row: Sequence[str], max_width: int) -> bool:
    """Return True if only the first heading is blank, as pandas and R write it for the index column."""
    return len(row) == max_width and not row[0] and all(row[1:])


_ROLE_DISPLAY_NAMES = {
    "text": msg("text"),
    "label": msg("label"),
    "gold": msg("gold"),
    "category": msg("category"),
    "group": msg("group"),
    "prediction": msg("prediction"),
}


def find_column(
    table: Table,
    role: str,
    requested: str | None = None,
    *,
    fallbacks: Sequence[str] = (),
    excluded: Collection[str | None] = (),
) -> str | None:
    """Return the column for `role`, or None.

    Args:
        requested: The column that the user named, if any.
        fallbacks: Roles or headings to try after `role`.
        excluded: Columns that must not be inferred.
    """
    if requested is not None:
        return resolve_column(table, requested, field=role)
    candidates = [name for name in table.header if name not in excluded]
    headings = [normalize_heading(table.duplicate_headings.get(name, name)) for name in candidates]
    for synonym in (
        synonym for heading in (role, *fallbacks) for synonym in SYNONYMS.get(heading, (normalize_heading(heading),))
    ):
        matches = [name for name, heading in zip(candidates, headings, strict=True) if heading == synonym]
        if len(matches) > 1:
            raise _make_ambiguous_column_error(table, matches, role)
        if matches:
            return matches[0]
    return None


def require_column(
    table: Table,
    role: str,
    requested: str | None = None,
    *,
    fallbacks: Sequence[str] = (),
    excluded: Collection[str | None] = (),
) -> str:
    """Return the column for `role` as `find_column` does, but raise `InvalidInputError` if there is none."""
    column = find_column(table, role, requested, fallbacks=fallbacks, excluded=excluded)
    if column is None:
        raise InvalidInputError(
            msg(
                "{file} has no {role} column. Select one of its columns as {parameter}: {columns}.",
                file=table.name,
                role=_get_role_display_name(role),
                columns=format_names(table.header),
                parameter=param(role),
            ),
            field=role,
        )
    return column


def resolve_column(table: Table, name: str, *, field: str) -> str:
    """Return the one column that `name` refers to, in any case or width. An error is reported for `field`."""
    matches = [column for column in table.header if table.duplicate_headings.get(column, column) == name]
    if name in table.duplicate_headings:
        return name
    matches = matches or [column for column in table.header if normalize_heading(column) == normalize_heading(name)]
    if len(matches) > 1:
        raise _make_ambiguous_column_error(table, matches, field)
    if not matches:
        raise InvalidInputError(
            msg(
                "{file} has no column {name!r}. Its columns are: {columns}.",
                file=table.name,
                name=name,
                columns=format_names(table.header),
            ),
            field=field,
        )
    return matches[0]


def format_names(names: Sequence[str], max_count: int = 40) -> str:
    """Join up to `max_count` truncated names with commas, for use in a message."""
    text = ", ".join(name[:60] for name in names[:max_count])
    return f"{text}, …" if len(names) > max_count else text


def _get_role_display_name(role: str) -> str:
    return _ROLE_DISPLAY_NAMES.get(role, role.replace("_", " "))


def _make_ambiguous_column_error(table: Table, matches: Sequence[str], role: str) -> InvalidInputError:
    return InvalidInputError(
        msg(
            "{file} has more than one column that could be the {role}: {columns}. Rename all but one.",
            file=table.name,
            role=_get_role_display_name(role),
            columns=format_names(matches),
        ),
        field=role,
    )
