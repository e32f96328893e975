"""Common command-line mistakes get an error that points to the cause."""

from pathlib import Path


def test_unknown_project_error_lists_existing_projects(cli):
    cli("project", "create", "ads")

    assert "Projects here include: ads." in cli("status", "adz", status=2)


def test_project_name_as_release_error_shows_release_syntax(cli):
    Path("run.csv").write_text("id,prediction\na,NG\n")

    assert "ads@v1" in cli("score", "ads", "run.csv", status=2)


def test_non_database_path_is_rejected_and_unchanged(cli):
    Path("ads.csv").write_text(table := "id,text\n" + "a,An ad\n" * 100)
    Path("runs").mkdir()

    for path in ("ads.csv", "runs"):
        assert f"{path} is not a database" in cli("--db", path, "status", "ads", status=2)
    assert Path("ads.csv").read_text() == table


def test_usage_error_gives_remedy_and_supports_json(cli):
    assert "Put --db before the command" in cli("status", "ads", "--db", "ads.db", status=2)
    assert "PROJECT" in cli("status", "--json", status=2)["error"]["message"]
    assert cli("release", "create", "ads", "v1", "--nope", "--json", status=2)["error"]["code"] == "invalid_input"


def test_invalid_label_column_error_fits_one_screen(cli):
    cli("project", "create", "ads")
    Path("ads.csv").write_text("text,first\n" + "".join(f"Ad {number},spam\n" for number in range(50)))
    command = "import", "ads", "ads.csv", "--annotators", "first"

    lines = cli(*command, status=2).splitlines()

    assert (len(lines), "No value in column 'first' is a label" in lines[1]) == (22, True)
    assert len(cli(*command, "--json", status=2)["error"]["problems"]) == 51


def test_compare_does_not_round_probability_to_one(cli):
    rows = [f"{number},{gold},{gold},OK" for number, gold in enumerate(["NG", "OK"] * 30)]
    Path("all.csv").write_text("\n".join(["id,gold,new,old", *rows]))

    output = cli("compare", "all.csv", "all.csv", "--prediction", "old", "--prediction", "new")

    assert "probability that B is better >99.9%" in output
