"""The report: one HTML file about a job, for someone who was not there.

`figures` collects one question's figures as plain data, and `prose` puts them into sentences. `html` sets
both in a page with the scripts that draw it: those in `static/`, and the live page's `dom.js` and `charts.js`.
"""

from streamrasch.report.figures import findings
from streamrasch.report.html import document

__all__ = ["document", "findings"]
