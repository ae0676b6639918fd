"""Waiting for a store that is away: how long to pause, when to give up, and what to log meanwhile."""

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
_LONGEST_PAUSE_SECONDS = 10.0
_LONGEST_ASKED_SECONDS = 3600.0
_SECONDS_BETWEEN_LOGS = 10.0
_jitter = random.Random()  # only for pauses, and not the global generator, which belongs to the training run


class Attempts:
    """The failed attempts at one request."""

    _last_logged = -_SECONDS_BETWEEN_LOGS
    """It is the whole process's, as dozens of requests meet each outage at once."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._began = time.monotonic()
        self.count = 0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def wait_for_next(self, error: BaseException, what: str) -> bool:
        """Count a failure, and pause. False if no more attempts are due. `what` tells of it in the log."""
        self.count += 1
        if self.count > self._access.retries and self.seconds >= self._access.patience:
            return False
        usual = min(_FIRST_PAUSE_SECONDS * 2 ** min(self.count - 1, 16), _LONGEST_PAUSE_SECONDS)
        pause = max(usual * _jitter.uniform(0.5, 1), min(_seconds_asked_for(error), _LONGEST_ASKED_SECONDS))
        is_due = time.monotonic() - Attempts._last_logged >= _SECONDS_BETWEEN_LOGS
        if is_due:
            Attempts._last_logged = time.monotonic()
        level = logging.WARNING if is_due else logging.DEBUG
        _log.log(
            level, "%s. Trying again in %.1f s, after attempt %d and %.0f s.", what, pause, self.count, self.seconds
        )
        abandoning.pause(pause)
        return True


def http_status(error: BaseException) -> int:
    """The status that an error carries, or 0."""
    status = _from_answer(error, "status", "status_code", "HTTPStatusCode")
    if type(error).__module__.startswith("gcsfs"):
        status = getattr(error, "code", None)
    elif type(error) is OSError and str(error).startswith("Forbidden"):  # as gcsfs reports it
        status = 403
    return status if isinstance(status, int) else 0


def _seconds_asked_for(error: BaseException) -> float:
    """What the header Retry-After says, in seconds or as a date, or the hub's RateLimit."""
    headers = _from_answer(error, "headers", "headers", "HTTPHeaders") or {}
    asked = str(headers.get("retry-after") or "")
    if not asked and http_status(error) == 429 and (reset := re.search(r"\bt=(\d+)", headers.get("ratelimit") or "")):
        asked = reset[1]
    if asked.isdecimal():
        return float(asked)
    with suppress(ValueError):
        return parsedate_to_datetime(asked).timestamp() - time.time()
    return 0.0


def _from_answer(error: BaseException, in_aiohttp: str, in_requests: str, in_boto: str) -> Any:
    """Something of the server's answer, by its name in each kind of client. Back ends wrap their clients' errors."""
    for own in (error, error.__cause__):
        response = getattr(own, "response", None)
        if isinstance(response, dict):
            return response.get("ResponseMetadata", {}).get(in_boto)
        if found := getattr(own, in_aiohttp, None) or getattr(response, in_requests, None):
            return found
    return None
