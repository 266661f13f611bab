"""A job's life: due, released to the guest's scheduler, then completed, aborted or skipped."""

from __future__ import annotations

from mypy_extensions import i64

from hyperlag.model.machine.cores import touch, update_waits
from hyperlag.model.machine.state import Agenda, Job, TaskState, Vcpu
from hyperlag.model.machine.timers import NEVER


def is_linked(task: TaskState) -> bool:
    links = (task.successors, task.feeds, task.messages, task.ends_chains, task.data_links)
    return any(links) or task.serves is not None


def arrive(agenda: Agenda, task: TaskState, chain_start: i64, jitter: i64 = 0) -> i64:
    """A job arrives, due `jitter` ago. Return its number, or -1 if the task drops it."""
    outcomes = task.outcomes
    number = outcomes.released
    outcomes.released = number + 1
    if task.starts_chain:
        chain_start = agenda.now - jitter
    # Drawn even for a dropped job, so that job n costs the same under any setting.
    cost = task.costs.next()
    exit_cost = task.exit_costs.next()
    if task.backlog == task.capacity:
        outcomes.skipped += 1
        outcomes.count_miss(agenda.now)
        task.newest.skipped_after += 1
        _lose_chains(task, chain_start)
        return -1
    job = _append(task) if task.backlog else task.oldest
    job.number = number
    job.due = agenda.now - jitter
    job.jitter = jitter
    job.chain_start = chain_start
    job.cost = cost
    job.exit_cost = exit_cost
    job.skipped_after = 0
    task.backlog += 1
    if task.backlog == 1:
        _begin_oldest(agenda, task)
    return number


def _append(task: TaskState) -> Job:
    job = task.newest.following
    if job is None or job is task.oldest:
        job = Job()
        job.following = task.oldest
        task.newest.following = job
    task.newest = job
    return job


def _begin_oldest(agenda: Agenda, task: TaskState) -> None:
    job = task.oldest
    update_waits(task.vcpu, agenda.now)
    task.waits_before.copy(task.vcpu.waits)
    task.work_before = task.work.spent
    task.back_end_wait = 0
    task.oldest_since = agenda.now
    task.work.left = job.cost
    task.exits.left = job.exit_cost
    task.next_section = 0
    deadline = job.due + task.deadline
    if not task.unit.budget:  # else the policy keeps the deadline of that
        task.unit.deadline = deadline + job.jitter  # the guest's scheduler sees only the arrival
    if task.aborts:
        agenda.timers.set(task.abort_timer, deadline if deadline > agenda.now else agenda.now)


def release(agenda: Agenda, task: TaskState, number: i64) -> None:
    """The guest has heard of job `number`, and so of all before it."""
    if number >= task.delivered:
        task.delivered = number + 1
    if task.backlog and task.oldest.number < task.delivered and not task.unit.runnable:
        guest = task.guest
        policy = guest.policy
        policy.report_wake(task.unit, agenda.now)
        if policy.needs_plan or policy.attention.raised or policy.alarm != guest.alarm.when:
            agenda.changed_guests.raise_(guest.index)


def leave_back_end(agenda: Agenda, task: TaskState, number: i64) -> None:
    """Until now job `number` waited for its back end, whatever its own vCPU was doing."""
    if number >= task.forwarded:
        _count_back_end(agenda, task)
        task.forwarded = number + 1


def _count_back_end(agenda: Agenda, task: TaskState) -> None:
    if task.backlog and task.oldest.number >= task.forwarded:
        update_waits(task.vcpu, agenda.now)
        task.waits_before.copy(task.vcpu.waits)
        task.back_end_wait = agenda.now - task.oldest_since


def note_start(agenda: Agenda, task: TaskState) -> None:
    """The task is about to run. A job that is displaced within the instant has not started."""
    if task.work.spent == task.work_before and task.exits.left == task.oldest.exit_cost:
        task.started_at = agenda.now


def follow(agenda: Agenda, task: TaskState, vcpu: Vcpu) -> None:
    """The task moves to another vCPU, whose time counts towards its breakdown from now on."""
    update_waits(task.vcpu, agenda.now)
    update_waits(vcpu, agenda.now)
    task.waits_before.subtract_from(task.vcpu.waits)
    task.waits_before.subtract_from(vcpu.waits)
    task.vcpu = vcpu


def complete(agenda: Agenda, task: TaskState) -> None:
    job = task.oldest
    outcomes = task.outcomes
    now = agenda.now
    outcomes.count_completion(job.due, job.jitter, now)
    outcomes.start_to_finish.add(now - task.started_at)
    late = now - job.due > task.deadline
    if late:
        outcomes.late += 1
    if task.is_linked:
        if job.chain_start >= 0:
            for chain in task.ends_chains:
                chain.complete(job.chain_start, now)
        for link in task.data_links:
            link.complete(job.due, task.started_at, task.deadline, now)
    if task.watched:
        agenda.notify(task.unit.name, "completion", job.due)
    _retire(agenda, task, late, True)


def abort(agenda: Agenda, task: TaskState) -> None:
    core = task.vcpu.core
    if core is not None:
        touch(agenda, core)
    task.outcomes.aborted += 1
    _lose_chains(task, task.oldest.chain_start)
    _retire(agenda, task, True, False)


def _retire(agenda: Agenda, task: TaskState, missed: bool, completed: bool) -> None:
    job = task.oldest
    if agenda.now - job.due > task.outcomes.worst.response:
        _keep_as_worst(agenda, task, completed)
    _count_in_order(task, job, missed)
    if task.in_section:
        leave_section(agenda, task)
    if task.unit.runnable:
        task.vcpu.rescheduled_at = agenda.now
        task.guest.policy.report_block(task.unit, agenda.now)
        agenda.changed_guests.raise_(task.guest.index)
    task.backlog -= 1
    if task.backlog:
        following = job.following
        assert following is not None
        task.oldest = following
        _begin_oldest(agenda, task)
        release(agenda, task, -1)
        return
    if task.aborts:
        agenda.timers.set(task.abort_timer, NEVER)
    pacer = task.pacer
    if pacer is not None:
        due = (agenda.now if task.sleeps else job.due) + pacer.gaps.next()
        if due > agenda.now:
            agenda.timers.set(pacer.timer, due)
        elif agenda.now < task.outcomes.horizon:  # it does not sleep, so it needs no interrupt
            release(agenda, task, arrive(agenda, task, -1))


def _count_in_order(task: TaskState, job: Job, missed: bool) -> None:
    """Jobs dropped while this one waited come after it in a run of misses."""
    outcomes = task.outcomes
    if missed:
        outcomes.count_miss(job.due)
        outcomes.extend_miss_run(1 + job.skipped_after)
    else:
        outcomes.miss_run = 0
        outcomes.extend_miss_run(job.skipped_after)
    if outcomes.window and (missed or job.skipped_after):
        first = job.number if missed else job.number + 1
        outcomes.count_in_window(first, job.number + job.skipped_after)


def _keep_as_worst(agenda: Agenda, task: TaskState, completed: bool) -> None:
    worst = task.outcomes.worst
    _count_back_end(agenda, task)
    worst.back_end = task.back_end_wait
    update_waits(task.vcpu, agenda.now)
    worst.due = task.oldest.due
    worst.response = agenda.now - worst.due
    worst.completed = completed
    worst.own_work = task.work.spent - task.work_before
    worst.jitter = task.oldest.jitter
    worst.earlier_jobs = task.oldest_since - worst.due - worst.jitter
    worst.waits.copy(task.waits_before)
    worst.waits.subtract_from(task.vcpu.waits)


def _lose_chains(task: TaskState, chain_start: i64) -> None:
    if chain_start >= 0:
        for chain in task.in_chains:
            chain.lose(chain_start)


def close(agenda: Agenda, task: TaskState) -> None:
    """The run is over: unfinished jobs whose deadlines have come are misses."""
    now = agenda.now
    job: Job | None = task.oldest
    if task.backlog and now - task.oldest.due > task.outcomes.worst.response:
        _keep_as_worst(agenda, task, False)
    for _ in range(task.backlog):
        assert job is not None
        overdue = job.due + task.deadline <= now
        if overdue:
            task.outcomes.overdue += 1
        _count_in_order(task, job, overdue)
        for chain in task.in_chains:
            chain.close(job.chain_start, now)
        job = job.following


def work_left(task: TaskState) -> i64:
    return task.oldest.cost - (task.work.spent - task.work_before)


def plan_sections(agenda: Agenda, task: TaskState) -> None:
    """The task is about to work: enter a section that starts here, and stop at the next edge."""
    left = work_left(task)
    if left and task.next_section < len(task.sections):
        done = task.oldest.cost - left
        section = task.sections[task.next_section]
        if done >= section.start and not task.in_section:
            task.in_section = True
            task.vcpu.masked = section.masks
            task.unit.ceiling = section.ceiling
            task.guest.policy.reconsider(task.unit, agenda.now)
            if task.guest.sections_hold_core and section.ceiling == NEVER:
                task.vcpu.home.processor.held = True
        edge = section.end if task.in_section else section.start
        if edge - done < left:
            left = edge - done
    task.work.left = left


def leave_section(agenda: Agenda, task: TaskState) -> None:
    vcpu = task.vcpu
    if task.guest.sections_hold_core and task.unit.ceiling == NEVER:
        processor = vcpu.home.processor
        processor.held = False
        vcpu.pool.policy.attention.raise_(processor.index)
        agenda.changed_pools.raise_(vcpu.pool.index)
    vcpu.masked = False
    vcpu.rescheduled_at = agenda.now
    task.in_section = False
    task.next_section += 1
    task.unit.ceiling = -NEVER
    task.guest.policy.reconsider(task.unit, agenda.now)
    agenda.changed_guests.raise_(task.guest.index)
