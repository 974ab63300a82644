"""What ratings reveal, and what each mechanism would do about it."""

from shieldwall.privacy.auditing.result import Audit
from shieldwall.privacy.auditing.run import audit

__all__ = ["Audit", "audit"]
