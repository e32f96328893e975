"""A judge task that was stored before judges cited clauses keeps its prompt."""

import gzip
import json
from pathlib import Path

import goldset
from goldset.services.llm_tasks import repository
from goldset.services.llm_tasks.execution import iter_run_file
from goldset.services.llm_tasks.handlers import LlmTaskContext, create_handler


def test_stored_judge_task_keeps_prompt_hash(tmp_path):
    content = gzip.decompress((Path(__file__).parent / "0001-full" / "database.gz").read_bytes())
    (tmp_path / "goldset.db").write_bytes(content)
    with goldset.open(tmp_path / "goldset.db") as workspace:
        arguments = workspace.database, workspace.actor, "shop"
        (task_id,) = (task.id for task in workspace.judges.tasks("shop").rows if task.kind == "run")
        with workspace.database.read() as connection:
            task = repository.get_task(connection, workspace.actor, "shop", task_id)

        handler = create_handler(LlmTaskContext(*arguments, task.kind), task.options, task.plan)
        lines = list(map(json.loads, iter_run_file(*arguments, task_id)))

    expected_hash = task.result["outcome"]["prompt_hash"]
    assert handler.builder.prompt.compute_hash(task.settings) == expected_hash
    assert {line["prompt_hash"] for line in lines} == {expected_hash}
    assert "pending" not in {line["status"] for line in lines}
