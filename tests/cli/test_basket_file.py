from decimal import Decimal

import pytest
from typer.testing import CliRunner

from tradeonce import Intent, InvalidInput
from tradeonce.actors.forms.terms import Target
from tradeonce.basket_file import LARGEST_FILE, basket_of, read_rows
from tradeonce.cli import app
from tradeonce.spreadsheet import as_text

HEAD = "symbol,side,quantity,limit_price\n"
CLEAN = HEAD + "AAPL,buy,1200,187.20\nMSFT,sell,0.5,1410.5\nNVDA,buy,3,\n"
LEGS = [
    Intent(key="AAPL", symbol="AAPL", side="buy", quantity=1200, limit_price="187.20"),
    Intent(key="MSFT", symbol="MSFT", side="sell", quantity="0.5", limit_price="1410.5"),
    Intent(key="NVDA", symbol="NVDA", side="buy", quantity=3),
]


def legs(text, decimal=None):
    return [row.leg for row in read_rows(text if isinstance(text, bytes) else text.encode(), decimal)]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        ("Rééquilibrage, janvier\n" + CLEAN).encode("cp1252"),
        CLEAN.lower(),
        CLEAN.upper(),
        CLEAN.replace(HEAD, " Symbol , SIDE,Quantity ,Limit Price\n"),
        "Rebalance for Monday,,,\nAccount,,12345,\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("1410.5", '"$1,410.50"').replace("1200", "1\u00a0200"),
        CLEAN.replace("187.20", '"187,20"').replace("1410.5", '"1.410,50"').replace("0.5", '"0,5"'),
        CLEAN.replace("3,\n", "3"),
        ",symbol,side,qty,limit,Notes\n0,AAPL,buy,1200.0,187.2,core\n1,MSFT,sell,5e-01,1410.5,\n2,NVDA,buy,3.0,,\n",
    ],
)
def test_every_way_of_saving_reads_the_same(saved):
    assert legs(saved) == LEGS


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEAD + 'AAPL,buy,"1,200",187.20', "row 2, column quantity: '1,200' is ambiguous"),
        (HEAD + "AAPL,buy,1,200,187.20", "row 2, column quantity: 1,200 is ambiguous"),
        (HEAD + "AAPL,buy,1,200,", "row 2, column quantity: 1,200 is ambiguous"),
        ("symbol;quantity;limit_price\nAAPL;1,200;187,20", "row 2, column quantity: '1,200' is ambiguous"),
        ("symbol;quantity;limit_price\nAAPL;1.200;187,20", "row 2, column quantity: '1.200' is ambiguous"),
        ("Title\n\n" + CLEAN + "TSLA,by,1,", "row 7, column side"),
        (CLEAN + "TSLA,,5,", "row 5, column side: it is empty"),
        (CLEAN + "TSLA,buy,-5,", "row 5, column quantity"),
        (CLEAN + "TSLA,buy,$500,", "row 5, column quantity"),
        (CLEAN + "TSLA,buy,5,#N/A", "row 5, column limit_price"),
        (CLEAN + "#REF!,buy,5,", "row 5, column symbol"),
        (CLEAN.replace("limit_price", "limit_prise"), "did you mean limit_price"),
        (CLEAN.replace("limit_price", ""), "row 2, column 4"),
        (CLEAN.replace("limit_price", "qty"), "has it twice"),
        ("TSLA,buy,5,\n" + CLEAN, "row 1 looks like an order"),
        ('symbol,quantity,note\nAAPL,5,"open\nMSFT,6,', "row 2: a quotation mark is not closed"),
        ("symbol,quantity\nAAPL,5\naapl,6", "row 3, column symbol: AAPL has another target in row 2"),
        ("symbol,quantity\nAAPL,5\nTotal,5", "row 3, column symbol"),
        ("symbol,quantity,stop_price\nAAPL,5,90", "a target has no stop_price"),
        ("symbol,weight\nAAPL,25", "row 2, column weight"),
        (HEAD, "not 0"),
        ("", "header"),
        pytest.param(HEAD + "A,buy,1,\n" * 10_001, "10,000 rows", id="rows"),
        pytest.param(" " * (LARGEST_FILE + 1), "2 MiB", id="size"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_place_and_cause(text, words):
    with pytest.raises(InvalidInput) as raised:
        legs(text)
    assert words in str(raised.value)


def test_the_decimal_mark_can_be_named():
    text = "symbol;quantity\nAAPL;1,200"
    assert [legs(text, mark)[0].quantity for mark in ".,"] == [1200, Decimal("1.2")]
    assert legs(HEAD + "AAPL,buy,1,187.125")[0].limit_price == Decimal("187.125")


def test_targets_and_their_labels():
    rows = read_rows(b"Symbol;Weight;Quantity;Strategy\nAAPL;12,5 %;;core\nMSFT;;(40);\n")
    basket = basket_of(rows, "k")
    assert (basket.strategy, basket.intents) == ("core", ())
    assert basket.targets == (
        Target(key="AAPL", symbol="AAPL", weight="0.125", strategy="core"),
        Target(key="MSFT", symbol="MSFT", quantity=-40),
    )


def test_sorting_the_file_leaves_the_basket_the_same():
    shuffled = HEAD + "\n".join(reversed(CLEAN.splitlines()[1:]))
    assert not basket_of(read_rows(CLEAN.encode()), "k").differences(basket_of(read_rows(shuffled.encode()), "k"))


def test_check_needs_neither_key_nor_daemon():
    result = CliRunner().invoke(app, ["basket", "-", "--check"], input=CLEAN)
    assert result.exit_code == 0
    assert result.stdout.splitlines()[1].split() == ["AAPL", "AAPL", "buy", "1200", "187.2"]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-x", "@SUM(A1)", " =1", "\t=1", "007", "2027-01-04", "1e5", "'a"])
def test_text_stays_text_in_a_spreadsheet(text):
    assert as_text(text) == f"'{text}"
