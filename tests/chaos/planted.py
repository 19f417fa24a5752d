"""`handrail` with a bug planted in it, to show that the checker notices. The first argument names the bug."""

import os
import sys


def _lost_means_unsent():
    from handrail_server.runs.tasks import leases

    ended = leases.lost_holders
    leases.lost_holders = lambda: dict.fromkeys(ended(), "unsent")


def _receipts_unread():
    from handrail_server.runs.writer import writer

    writer.Writer._run_once = staticmethod(lambda batch, job, receipts: job.command.run(batch))


def _approval_skipped():
    from handrail_server.runs.engine.calls import dispatch as call_dispatch

    call_dispatch._is_approved = lambda t, call, ruling: True


def _reservations_ignored():
    from handrail_server.runs.tasks import budget_gate

    books = budget_gate._Totals
    budget_gate._Totals = lambda spent, reserved, out: books(spent, 0, out)


def _leases_never_expire():
    from handrail_server.runs.tasks import leases

    leases.expire = lambda hosted_only: None


def _timeouts_left_to_the_model():
    from handrail_server.runs.engine.calls import results as call_results

    call_results._could_do_harm = lambda t, call: False


BUGS = {
    "timeouts-left-to-the-model": (_timeouts_left_to_the_model, "every_result_is_true"),
    "lost-means-unsent": (_lost_means_unsent, "no_side_effect_ran_twice_unbidden"),
    "receipts-unread": (_receipts_unread, "messages_took_effect_once"),
    "approval-skipped": (_approval_skipped, "no_gated_tool_ran_unapproved"),
    "reservations-ignored": (_reservations_ignored, "no_budget_was_overshot"),
    "leases-never-expire": (_leases_never_expire, "there_was_progress"),
}
"""Each with the promise that it breaks."""

if __name__ == "__main__":
    import django

    from handrail_server.dashboard.cli.main import main

    os.environ["DJANGO_SETTINGS_MODULE"] = "handrail_server.dashboard.settings"
    django.setup()
    BUGS[sys.argv.pop(1)][0]()
    main()
