"""The `items`, `images` and `desk` namespaces."""

from goldset.services import decisions
from goldset.services.annotation import assignments, submissions
from goldset.services.items import detail, images, queries
from goldset.services.items.tags import tag_items
from goldset.workspace.namespace import Namespace, with_read_transaction, with_write_transaction


class ItemsNamespace(Namespace):
    """The owner's view of items, and decisions on them. Items are identified by their imported ids."""

    get = with_read_transaction(detail.get_item)
    list = with_read_transaction(queries.list_items)
    count = with_read_transaction(queries.count_matches)
    ids = with_read_transaction(queries.list_matching_ids)
    get_selection = with_read_transaction(queries.get_selection)
    tags = with_read_transaction(queries.list_tags)
    metadata_columns = with_read_transaction(queries.list_metadata_columns)
    next_dispute = with_read_transaction(detail.get_next_dispute)
    decide = with_write_transaction(decisions.decide_item)
    resolve = with_write_transaction(decisions.resolve_items)
    undo = with_write_transaction(decisions.undo_decision)
    reopen = with_write_transaction(decisions.reopen_items)
    ask_one_more = with_write_transaction(decisions.request_extra_annotation)
    set_category = with_write_transaction(decisions.set_category)
    tag = with_write_transaction(tag_items)


class ImagesNamespace(Namespace):
    """Item images, identified by the SHA-256 of their bytes. Imports store them."""

    get = with_read_transaction(images.get_image)


class AnnotationNamespace(Namespace):
    """An annotator's assignments and annotations. Use it through `workspace.acting_as(name)`."""

    next = with_write_transaction(assignments.get_next_assignment)
    skip = with_write_transaction(assignments.skip_assignment)
    renew = with_write_transaction(assignments.renew_lease)
    submit = with_write_transaction(submissions.submit_annotation)
    get = with_read_transaction(submissions.get_assignment_detail)
    my_work = with_read_transaction(submissions.list_own_annotations)
    progress = with_read_transaction(submissions.get_progress)
    opt_outs = with_read_transaction(submissions.get_opt_outs)
    set_opt_outs = with_write_transaction(submissions.set_opt_outs)
