"""What a sink wrote reads back, however like an error page it is; the pages themselves do not."""

import re
from random import Random

import pytest

from headrace.io import DataError, read_csv, write_csv
from headrace.jobs import mapping
from tests.io.helpers import failure, rows

LOOKALIKES = [
    *("{", "[", "[{", '{"a": 1}', "ERROR: x", "FATAL: y", "Traceback (most recent call last):"),
    *("<html>", "<b>x</b>", "<a href=x>", "<!-- x", "<!DOCTYPE html>", "<?xml v", "<p>", "<br/>"),
]
CELLS = [
    *LOOKALIKES,
    *("", " ", "a", "b c", " d", "7", "1.5", "2031-04-05", "}", "]", '"', "a,b", "a;b", "a|b"),
    *("\t", "a\nb", "a\r\nb", "\r", "a\n2,b", "a\n2\tb", "a\n2|b", "sep=;", "é", "\u2003", "\\"),
]


def tables(count):
    random = Random(0)
    for _ in range(count):
        names = [random.choice(LOOKALIKES), *random.sample(CELLS, 3)][random.randrange(2) :]
        names = [name for name in dict.fromkeys(names) if name][: random.randint(1, 3)]
        table = [{n: random.choice(CELLS) for n in names} for _ in range(random.randrange(4))]
        yield names, table, random.choice(",;\t|")


def as_first_released(names, table, delimiter):
    """0.1.0 put quotes on fewer cells."""

    def line(cells, special):
        is_blank = not "".join(cells).strip(f"{delimiter} \t\xa0")
        quoted = ('"' + cell.replace('"', '""') + '"' for cell in cells)
        pairs = zip(cells, quoted, strict=True)
        return delimiter.join(q if is_blank or re.search(special, c) else c for c, q in pairs)

    special = '["\r\n,;\t|]' if len(names) == 1 else f'["\r\n{delimiter}]'
    header = line(names, r'^\s|\s$|^sep=|["\r\n,;\t|]')
    return "\n".join([header, *(line(list(row.values()), special) for row in table), ""])


def test_what_the_sink_writes_needs_no_option(tmp_path):
    for names, table, delimiter in tables(600):
        write_csv(path := tmp_path / "a.csv", names, delimiter=delimiter).run(table)
        read = read_csv(path).map(list).safe_run()
        if "header seems to be missing" in str(getattr(read, "error", "")):
            assert rows(read_csv(path, header=True)) == table
        else:
            assert getattr(read, "value", read) == table


def test_what_it_once_wrote_needs_at_most_the_options_that_the_errors_name(tmp_path):
    for names, table, delimiter in tables(1500):
        (path := tmp_path / "a.csv").write_text(
            as_first_released(names, table, delimiter), "utf-8", newline=""
        )
        assert rows(read_csv(path, header=True, quote='"')) == table
        read = read_csv(path).map(list).safe_run()
        assert getattr(read, "value", None) == table or re.search(
            "header=True|quote='\"'", str(read.error)
        )


def test_vouching_for_the_header_does_not_let_a_stray_quote_join_rows(save):
    path = save('size,note\n1,"tall\n2,wide"\n')
    assert "a quote joins 2 lines" in str(failure(read_csv(path, header=True), DataError))


@pytest.mark.parametrize("text", ["{\nv\n", "[\n1\n", "<b>n</b>,a\n1,2\n", "ERROR: n,a\n1,2\n"])
def test_an_odd_name_over_plain_rows_needs_no_option(save, text):
    assert len(rows(read_csv(save(text)))) == 1


def test_a_long_table_is_judged_by_its_start(save):
    text = "<b>n</b>,note\n" + ('1,"' + "line\n" * 999 + '"\n') * 30
    assert len(rows(read_csv(save(text)))) == 30


@pytest.mark.parametrize("header", [None, True, False, ["a"]])
@pytest.mark.parametrize(
    "page",
    [
        "<html>\r\n<head><title>502 Bad Gateway</title></head>\r\n<body>nginx</body>\r\n</html>",
        "<html><body>Sorry,try again</body></html>",
        "<h1>Sorry, we are down</h1>\nPlease, try later\n",
        '\n\n<!DOCTYPE html>\n<html lang="en">\n',
        '<?xml version="1.0"?>\n<Error>AccessDenied</Error>\n',
    ],
)
def test_no_option_lets_a_page_through(save, page, header):
    message = str(failure(read_csv(save(page), header=header), DataError))
    assert ("HTML" in message, "header=True" in message) == (True, False)


@pytest.mark.parametrize(
    "text",
    [
        '{\n  "error": "unauthorized"\n}\n',
        "[\n1,\n2\n]\n",
    ],
)
def test_nor_json_that_no_sink_would_write(save, text):
    assert "not a table" in str(failure(read_csv(save(text), header=True), DataError))


@pytest.mark.parametrize("text", ["<h1>Forbidden</h1>\n", "[\n]\n", "{\n"])
def test_what_could_be_either_is_refused_also_by_a_mapping_job(save, tmp_path, text):
    path = save(text)
    assert "header=True" in str(failure(read_csv(path), DataError))
    job = mapping(
        source={"path": path, "type": "csv", "opts": {"headers": True}},
        destination={"path": tmp_path / "out", "type": "json"},
    )
    assert "not " in str(job.safe_run().error)
