"""Collects what a fit has to tell."""

from dataclasses import dataclass, field


@dataclass
class Notes:
    """Doubts about the evidence, and what the fit concluded from it."""

    warnings: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def find(self, text: str) -> None:
        if text not in self.findings:
            self.findings.append(text)
