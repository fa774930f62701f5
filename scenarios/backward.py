"""The backward pass of dense attention: dq, dk and dv, by autograd through the backend's call."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from sweeper import InputSet, Run, Scenario, Shape, Site, Unsupported, Work

from . import prefill
from .attention import inputs
from .attention.gradients import BackwardProblem, gradients
from .attention.input_sets import DENSE, LARGE_SCORES, PAST_THE_CAP
from .attention.problems import DenseProblem
from .attention.steering import draw_q, steer_at_random
from .attention.variant import variant_of
from .attention.work import backward_work

# How torch and the libraries say that a call has no gradient. Any other error is the backend's.
_NO_GRADIENT = re.compile(
    "requires? grad|automatic differentiation|derivative for|autograd formula|not support backward"
    "|either the backward or vjp|implement the backward|modified by an inplace"
)
_side_stream = cache(torch.cuda.Stream)


def work(shape: Shape) -> Work:
    return backward_work(shape, *prefill.sizes(shape))


def drive(problem: BackwardProblem, site: Site, prepare: Callable[[DenseProblem], Run]) -> Run:
    # Unlike detach(), `data` has a version of its own, so new values do not invalidate the graph.
    q, k, v = leaves = [x.data.requires_grad_() for x in (problem.q, problem.k, problem.v)]

    def backward(out: Tensor, d_out: Tensor = problem.d_out) -> tuple[Tensor, ...]:
        # Training wakes autograd's own thread once for a whole model, and not for each layer.
        with torch.autograd.set_multithreading_enabled(False):
            return torch.autograd.grad(
                out, leaves, d_out, retain_graph=True, materialize_grads=True
            )

    def checked() -> tuple[Tensor, ...]:
        """As in the timing, the backward pass that counts is not its forward pass's first."""
        out = forward()
        backward(out, -problem.d_out)
        return backward(out)

    # A backward pass runs on the stream of its forward pass, and the default cannot be captured.
    stream = _side_stream() if site.mode == "graph" else None
    with _declining_without_gradients(), _on(stream):
        forward = prepare(DenseProblem(q, k, v, problem.causal, **variant_of(problem)))
        if (out := forward()) is None:
            raise Unsupported("its call returned None")
        if not isinstance(out, Tensor) or out.shape != problem.out_shape:
            raise TypeError(f"its call must return a tensor of shape {list(problem.out_shape)}")
        if not out.requires_grad:
            raise Unsupported("autograd cannot differentiate it: its output has no grad_fn")
        backward(out)

    @contextmanager
    def capture() -> Iterator[object]:
        with forward.capture() if forward.capture else nullcontext():
            yield stream

    return replace(forward, call=lambda: backward(out), checked=checked, capture=capture, stages={})


@contextmanager
def _declining_without_gradients() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, BufferError) as error:
        if not _NO_GRADIENT.search(str(error)):
            raise
        cause = str(error).splitlines()[0]
        raise Unsupported(f"autograd cannot differentiate it: {cause}") from error


@contextmanager
def _on(stream: torch.cuda.Stream | None) -> Iterator[None]:
    if stream:
        torch.cuda.synchronize()
    with torch.cuda.stream(stream) if stream else nullcontext():
        yield
    if stream:
        torch.cuda.synchronize()


def allocate(site: Site) -> BackwardProblem:
    p = prefill.allocate(site)
    return BackwardProblem(p.q, p.k, p.v, p.causal, p.q.new_empty(p.out_shape), **variant_of(p))


def fill(problem: BackwardProblem, site: Site) -> None:
    inputs.fill_dense(problem, site)
    problem.d_out.normal_(generator=site.generator("d_out"))


def fill_bound(problem: BackwardProblem, site: Site) -> None:
    inputs.fill_dense_q(problem, site)
    problem.d_out.normal_(generator=site.generator("d_out"))


def input_sets(shape: Shape) -> list[InputSet[BackwardProblem]]:
    def fill_scattered(problem: BackwardProblem, site: Site) -> None:
        fill(problem, site)
        draw_q(problem, site)
        steer_at_random(problem, site)

    fault = "that a block of scores, a key or a query is lost"
    made = [InputSet("queries turned to random keys", fill_scattered, suggests=fault)]
    for one in DENSE.input_sets(shape):
        if one.name in (LARGE_SCORES, PAST_THE_CAP):
            made.append(
                InputSet(one.name, one.fill, suggests=one.suggests, tolerance=one.tolerance)
            )
    return made


SCENARIO = Scenario(
    interface="dense_attention",
    geometry=prefill.SCENARIO.geometry,
    params=prefill.SCENARIO.params,
    resolve=prefill.resolve,
    opt_ins=prefill.opt_ins,
    work=work,
    allocate=allocate,
    fill=fill,
    fill_bound=fill_bound,
    input_sets=input_sets,
    reference=gradients,
    drive=drive,
)
