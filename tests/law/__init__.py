"""The law: a schedule gives the reference's result, or is refused before it writes anything.

`algorithms` draws a kernel as source text, `schedules` draws a schedule for it, and `cases` joins
them into a trial: a script that checks itself through `calls`.

Gradients have a law too. `smooth` draws a differentiable kernel, `gradients` makes a trial of it,
and `slopes` checks it.

`campaign` runs any number of trials of all `kinds`, and the tests here run a seeded sample.
`planted` shows that a campaign finds bugs.
"""
