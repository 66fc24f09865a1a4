"""A check as one HTML page, with its pictures inside it and no script."""

import base64

import jinja2

from rlparity.api.check import CheckResult
from rlparity.report import terminal
from rlparity.report.charts import chart_svg


def check_page(result: CheckResult, curves_picture: bytes | None) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rlparity.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "base64": lambda content: base64.b64encode(content).decode(),
        "svg": chart_svg,
        "rows": terminal.finding_rows,
        "allow_flags": terminal.allow_flags,
        "tables": terminal.evidence_tables,
    }
    findings = [(name, finding) for name, rung in result.rungs.items() for finding in rung.findings]
    # A later rung often meets the same fault again without a name for it, so named ones lead.
    leading = [item for item in findings if item[1].cause] or findings[:1]
    return environment.get_template("page.html").render(
        result=result,
        leading=leading,
        others=len(findings) - len(leading),
        command=result.comparison.command(*result.selected),
        packages=list(dict.fromkeys(package for versions in result.versions for package in versions)),
        curves_picture=curves_picture,
    )
