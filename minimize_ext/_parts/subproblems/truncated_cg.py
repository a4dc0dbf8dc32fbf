"""Conjugate gradients on H s = -g, cut short as in Steihaug (1983).

The iteration ends when the residual is small, the step leaves the region, or a direction of
negative curvature turns up. Each step waits for the device once.
"""

from collections.abc import Callable
from math import inf, sqrt
from typing import Any

from ..arrays import Array, Scalar, Space
from ..arrays.linear import Linear, blas_of, compile_linear, inner, norm
from ..hessians.curvature import Product
from .step import Step, to_boundary

Preconditioner = Callable[[Array], Array] | Array
"""A function of the residual, or weights to multiply it by."""


def first_residual(op: Linear, g: Array, factor: float) -> Any:
    r = op.copy(g)
    op.scal(factor, r)
    return r, op.copy(r), op.dot(r, r)


def update_residual(
    op: Linear, r: Array, hp: Array, ry: float, curvature: Scalar, tiny: float, free: Array
) -> Any:
    op.axpy(hp if free is None else op.keep(hp, free), r, op.n, -ry / (curvature + tiny))
    return (op.dot(r, r),)


def update_weighted(
    op: Linear,
    r: Array,
    hp: Array,
    ry: float,
    curvature: Scalar,
    tiny: float,
    free: Array,
    w: Array,
) -> Any:
    (rr,) = update_residual(op, r, hp, ry, curvature, tiny, free)
    y = r * w
    return rr, y, op.dot(r, y)


def update_step(op: Linear, s: Array, p: Array, y: Array, distance: float, beta: float) -> None:
    op.axpy(p, s, op.n, distance)
    op.scal(beta, p)
    op.axpy(y, p, op.n, 1.0)


def add_multiple(op: Linear, s: Array, p: Array, distance: float) -> None:
    op.axpy(p, s, op.n, distance)


class TruncatedCG:
    def __init__(self, space: Space, most_steps: float | None = None) -> None:
        self.space, self.blas = space, blas_of(space)
        self.first_residual = compile_linear(space, first_residual)
        self.update_residual = compile_linear(space, update_residual)
        self.update_weighted = compile_linear(space, update_weighted)
        self.update_step = compile_linear(space, update_step)
        self.add_multiple = compile_linear(space, add_multiple)
        self.most_steps = 10 * space.n if most_steps is None else most_steps

    def solve(
        self,
        product: Product,
        g: Array,
        scale: float,
        tolerance: float,
        radius: float,
        confined: bool = True,
        precondition: Preconditioner | None = None,
        free: Array | None = None,
    ) -> Step:
        """A step that cuts the residual to `tolerance` times the gradient.

        `scale` is about the gradient's largest entry. Unless it is `confined`, the step heeds
        `radius` only along negative curvature. Only then may there be a preconditioner. If a mask
        `free` is given, `g` is zero outside it and so is the step.
        """
        space, update_residual, update_step = self.space, self.update_residual, self.update_step
        dot, floats, tiny = (self.blas or space).dot, space.floats, space.tiny
        remote = self.blas is None  # otherwise scalars are Python's own already
        # The residual r and the direction p are in units of `scale`, so no square overflows.
        r, p, rr = self.first_residual(g, -1.0 / scale)
        y, ry, weighted = r, rr, False
        if precondition is not None:
            weighted = not callable(precondition)
            p = r * precondition if weighted else space.copy(precondition(r))  # type: ignore[operator]
            ry = dot(r, p)
        if remote:
            rr, ry = floats(rr, ry)
        if not ry > 0.0:
            if not (rr and callable(precondition)):  # a diagonal has underflowed, or g is zero
                return Step(space.zeros(space.n), 0.0, 0.0, True)
            raise ValueError("`preconditioner` must be finite and positive definite.")
        s = space.zeros(space.n)
        target, steps, most_steps = tolerance * tolerance * rr, 0, self.most_steps
        gain, ss, sp, pp = 0.0, 0.0, 0.0, rr  # s's, s'p and p'p follow by recurrence
        limit = radius * radius if confined else inf
        while True:
            hp = product(p)
            curvature = dot(p, hp)
            if weighted:
                rr, y, ry_next = self.update_weighted(
                    r, hp, ry, curvature, tiny, free, precondition
                )
            else:
                (rr,) = update_residual(r, hp, ry, curvature, tiny, free)
            del hp
            if precondition is None:
                if remote:
                    curvature, rr = floats(curvature, rr)
                ry_next = rr
            else:
                if not weighted:
                    y = precondition(r)  # type: ignore[operator]
                    ry_next = dot(r, y)
                curvature, rr, ry_next = floats(curvature, rr, ry_next)
            if not 0.0 < curvature < inf:
                break
            distance = scale * ry / curvature
            if confined:
                ss += distance * (2.0 * sp + distance * pp)
            if not (ss < limit and distance < inf):
                break
            gain += 0.5 * distance * scale * ry
            steps += 1
            if rr <= target or not ry_next > 0.0 or steps >= most_steps:
                self.add_multiple(s, p, distance)
                return Step(s, sqrt(ss) if confined else norm(space, s), gain, True)
            beta = ry_next / ry
            update_step(s, p, y, distance, beta)
            if confined:
                sp, pp = beta * (sp + distance * pp), rr + beta * beta * pp
            ry = ry_next

        width, length = norm(space, p), norm(space, s)
        if length > radius:
            radius = length
        distance = to_boundary(length, inner(space, s, p) / width, radius) / width
        if not abs(curvature) < inf:  # the curvature is unknown
            curvature, distance = 0.0, 0.0 if steps else distance
        self.add_multiple(s, p, distance)
        gain += distance * (scale * ry - 0.5 * distance * curvature)
        return Step(s, radius if distance else length, gain, False)
