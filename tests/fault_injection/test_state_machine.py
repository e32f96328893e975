"""Random action sequences keep a project consistent with the reference model."""

from tests.fault_injection.state_machine import run_state_machine


def test_project_matches_reference_model(workspace):
    run_state_machine(workspace, example_count=10, step_count=40)
