from prometheus_client.parser import text_string_to_metric_families

METRICS_KEY = "operators-key"
AS_OPERATOR = {"authorization": f"Bearer {METRICS_KEY}"}


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series with these labels, of which there must be one at least."""
        values = [s.value for s in self.samples if s.name == f"gateway_{name}" and labels.items() <= s.labels.items()]
        assert values, f"no series {name} with {labels}"
        return sum(values)


async def scrape(gateway):
    return Scrape((await gateway.http.get("/metrics", headers=AS_OPERATOR)).text)
