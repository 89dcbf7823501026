"""Makes the input of `consolidate.py`, here: one repeated invoice, and three bad ones."""

from datetime import date

from headrace.io import write_excel, write_lines

write_lines("vendors.csv").run(["code,name", "N,North Mill", "S,South Farm", "W,West Weir"])
write_lines("in/north.csv").run(
    [
        "Number;Vendor;Day;Amount",
        "1;N;2031-01-05;120.50",
        "1;N;2031-01-05;120.50",
        "2;N;2031-02-30;80.00",
    ]
)
write_excel("in/south.xlsx", ["Number", "Vendor", "Day", "Amount"]).run(
    [(1, "S", date(2031, 2, 3), 45.25), (2, "S", date(2031, 1, 20), "tbc")]
)
write_lines("in/west.json").run(
    [
        '{"invoices": [',
        '  {"number": "1", "vendor": "W", "day": "2031-01-02", "amount": 7.10},',
        '  {"number": "2", "vendor": "W", "day": "2031-03-09", "amount": -3.00}',
        "]}",
    ]
)
