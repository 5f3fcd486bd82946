"""The report: one HTML file about a job, for someone who was not there.

`gathering` collects one question's figures as plain data, and `prose` puts them into sentences. `assembling` sets
both in a page with the scripts that draw it: those in `static/`, and the live page's `dom.js` and `charts.js`.
"""

from streamrasch.report.assembling import document
from streamrasch.report.gathering import findings

__all__ = ["document", "findings"]
