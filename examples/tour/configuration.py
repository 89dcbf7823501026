"""Steps say which settings they need, and the pipeline gets them once.

Prints:
    stored in flour: sack 17 from https://north.example
    stored in trial: sack 17 from http://localhost
"""

from dataclasses import dataclass

from headrace import Extract, Reader, Transform, requires


@dataclass
class Settings:
    url: str
    table: str


def fetcher(settings: Settings) -> Transform[int, str]:
    return Transform(lambda sack: f"sack {sack} from {settings.url}")


@requires
def store(settings: Settings, line: str) -> str:
    return f"stored in {settings.table}: {line}"


pipeline = Extract(17) >> Reader(fetcher) >> store

print(pipeline.provide(Settings("https://north.example", "flour")).run())
print(pipeline.provide(Settings("http://localhost", "trial")).run())
