from tests.stats import jobs
from tests.web.site import serving


def test_the_review_route_serves_one_group_or_the_neediest():
    engine = jobs.tagged(jobs.job(), version=["v1", "v2"] * 250)
    with serving([jobs.give(engine, range(0, 500, 4))]) as site:

        def versions(**query):
            return {1 + int(row["item"]) % 2 for row in site.get("review", n=30, **query)["items"]}

        assert (
            versions(by="version", group="v1") == versions(by="version", group="v1", sample="picked") == {1}
        )
        assert versions(by="version", group="v3") == set()
        assert versions(sample="random") == {1, 2}
        site.status.groupings = (("version",),)
        assert versions(sample="random") == {2}
        assert site.fetch("api/review", site.headers, group="v1")[0] == 400
