"""Retrying while remote storage is unavailable: how long to pause, when to give up, and what to log."""

import logging
import random
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from wavefeed.storage.access import Access
from wavefeed.workers import abandoning

_log = logging.getLogger("wavefeed")
_FIRST_PAUSE_SECONDS = 0.1
_MAX_PAUSE_SECONDS = 10.0
_MAX_RETRY_AFTER_SECONDS = 3600.0
_SECONDS_BETWEEN_LOGS = 10.0
_jitter = random.Random()  # for pauses only; the global generator belongs to the training run


class Attempts:
    """The failed attempts at one request."""

    _last_logged = -_SECONDS_BETWEEN_LOGS
    """The time of the last warning. The whole process shares it, because an outage fails dozens of requests at once."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._began = time.monotonic()
        self.count = 0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def wait_for_next(self, error: BaseException, description: str) -> bool:
        """Count a failure, log `description`, and pause. Return False, without a pause, if it is time to give up."""
        self.count += 1
        if self.count > self._access.retries and self.seconds >= self._access.patience:
            return False
        backoff = min(_FIRST_PAUSE_SECONDS * 2 ** min(self.count - 1, 16), _MAX_PAUSE_SECONDS)
        pause = max(backoff * _jitter.uniform(0.5, 1), min(_retry_after_seconds(error), _MAX_RETRY_AFTER_SECONDS))
        should_warn = time.monotonic() - Attempts._last_logged >= _SECONDS_BETWEEN_LOGS
        if should_warn:
            Attempts._last_logged = time.monotonic()
        level = logging.WARNING if should_warn else logging.DEBUG
        _log.log(
            level,
            "%s. Trying again in %.1f s, after attempt %d and %.0f s.",
            description,
            pause,
            self.count,
            self.seconds,
        )
        abandoning.pause(pause)
        return True


def http_status(error: BaseException) -> int:
    """Return the HTTP status in an error, or 0."""
    status = _from_response(error, "status", "status_code", "HTTPStatusCode")
    if type(error).__module__.startswith("gcsfs"):
        status = getattr(error, "code", None)
    elif type(error) is OSError and str(error).startswith("Forbidden"):  # as gcsfs reports it
        status = 403
    return status if isinstance(status, int) else 0


def _retry_after_seconds(error: BaseException) -> float:
    """Return the pause that the server asks for: in Retry-After, as seconds or a date, or in the hub's RateLimit."""
    headers = _from_response(error, "headers", "headers", "HTTPHeaders") or {}
    asked = str(headers.get("retry-after") or "")
    if not asked and http_status(error) == 429 and (reset := re.search(r"\bt=(\d+)", headers.get("ratelimit") or "")):
        asked = reset[1]
    if asked.isdecimal():
        return float(asked)
    with suppress(ValueError):
        return parsedate_to_datetime(asked).timestamp() - time.time()
    return 0.0


def _from_response(error: BaseException, in_aiohttp: str, in_requests: str, in_boto: str) -> Any:
    """Return a field of the server's response, given its name in each client. Back ends wrap their clients' errors."""
    for candidate in (error, error.__cause__):
        response = getattr(candidate, "response", None)
        if isinstance(response, dict):
            return response.get("ResponseMetadata", {}).get(in_boto)
        if found := getattr(candidate, in_aiohttp, None) or getattr(response, in_requests, None):
            return found
    return None
