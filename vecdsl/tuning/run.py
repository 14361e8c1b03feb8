"""One run of the tuner: survey the kernel, search, hold the finals and keep the record."""

import functools
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

from vecdsl.jit import saving
from vecdsl.jit.arguments import Argument
from vecdsl.jit.executable import described
from vecdsl.jit.kernel import Kernel
from vecdsl.jit.records import store
from vecdsl.jit.records.record import Record
from vecdsl.schedule import Schedule
from vecdsl.tuning import finals, history
from vecdsl.tuning.dispatch import Dispatcher, Unserved, own_machine
from vecdsl.tuning.job import Job, Survey, Timed, digest
from vecdsl.tuning.progress import Progress
from vecdsl.tuning.result import Tuned
from vecdsl.tuning.search import Leader, Search
from vecdsl.tuning.spaces import Knobs, Template, Templated

# The finals take this share of the time, but no more than this.
_FINALS_SHARE, _MOST_FINALS_SECONDS = 0.1, 6


@dataclass(frozen=True)
class Options:
    """As `tune` takes them. `sandboxes` is how many processes one place is sure to need."""

    seconds: float
    executor: Executor
    workers: int
    sandboxes: int
    template: Template | None
    is_plain: bool
    progress: bool | None
    seed: int | None


def run(
    kernel: Kernel, contents: saving.Contents, arguments: Sequence[Argument], options: Options
) -> Tuned:
    given, job = contents.schedule, Job.of(saving.dumps(contents), arguments)
    template = Templated(options.template, given.target) if options.template else None
    last = min(_FINALS_SHARE * options.seconds, _MOST_FINALS_SECONDS)
    with (
        closing(Progress(contents.algorithm.name, options.seconds, options.progress)) as progress,
        closing(Dispatcher(options.executor, options.workers, job, contents.target)) as dispatcher,
    ):
        survey: Survey = dispatcher.call(None, "survey", options.is_plain, options.sandboxes)
        space = template or Knobs(survey, given, options.is_plain)
        # Plain loops are not what calls run, so a gain over them is no reason for a record.
        holder = None if options.is_plain else store.latest(survey.case)
        held = Timed(holder.schedule.to_json(), holder.seconds) if holder else None
        leader = Leader(held, holder.speedup) if holder and held else None
        past = history.History() if options.is_plain else history.recalled(survey.case, space.name)
        search = Search(dispatcher, survey, space, past, leader, progress, options.seed)
        final = functools.partial(_final, survey, search, held, last)
        try:
            is_interrupted, best = _decided(
                search, options.seconds - last, final, dispatcher, job, contents.target
            )
        except BaseException:
            if not options.is_plain:
                history.remember(survey.case, space.name, _undecided(past, search, holder))
            raise
        progress.show(len(search.trials), best.speedup, is_last=True)
    schedule = Schedule.from_json(best.timed.schedule)
    if not options.is_plain:
        name = described(contents.algorithm, arguments)
        record = Record(name, survey.case, schedule, best.speedup, best.timed.seconds)
        if best.speedup > 1 or holder:
            store.put(survey.case, record if best.speedup > 1 else None, replacing=holder)
        past.best = search.sources.get(best.timed.schedule, past.best if best.speedup > 1 else None)
        history.remember(survey.case, space.name, past)
    pair = kernel._schedules.get(given.target)
    tuned = kernel.with_schedule(schedule, pair.gradient if pair else None)
    figures = best.speedup, best.timed.seconds, tuple(search.trials), survey.case.machine
    return Tuned(tuned, schedule, *figures, is_interrupted)


def _final(
    survey: Survey, search: Search, holder: Timed | None, seconds: float, dispatcher: Dispatcher
) -> finals.Verdict:
    dispatcher.abandon()
    return finals.winner(dispatcher, survey.baseline, search.contenders, holder, seconds)


def _decided(
    search: Search,
    seconds: float,
    final: Callable[[Dispatcher], finals.Verdict],
    dispatcher: Dispatcher,
    job: Job,
    target: str,
) -> tuple[bool, finals.Verdict]:
    """Whether Ctrl-C was pressed, and the winner. Only a second Ctrl-C calls off the finals."""
    is_interrupted = False
    try:
        try:
            is_interrupted = search.run(seconds)
            return is_interrupted, final(dispatcher)
        except KeyboardInterrupt:
            if is_interrupted:
                raise
            is_interrupted = True
            return is_interrupted, final(dispatcher)
    except Unserved as error:
        if own_machine(target) != dispatcher.machine:
            raise
        message = f"{str(error).rstrip('.')}. The search has ended, and the finals are held here."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    with ThreadPoolExecutor(1) as threads, closing(Dispatcher(threads, 1, job, target)) as here:
        return is_interrupted, final(here)


def _undecided(past: history.History, search: Search, holder: Record | None) -> history.History:
    """What a run with no finals leaves to the next, which tries its contenders again."""
    ahead = {each.schedule: speedup for each, speedup in search.contenders.items() if speedup > 1}
    again = set(map(digest, ahead))
    past.tried = [each for each in past.tried if each not in again]
    if ahead and not holder:
        past.best = search.sources[max(ahead, key=ahead.__getitem__)]
    return past
