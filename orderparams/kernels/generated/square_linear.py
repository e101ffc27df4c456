"""Written by `python -m orderparams.derive`. Do not edit."""

from typing import Any

from orderparams.kernels.lanes import elementwise

INTEGRAL = False
PAIR_SLOTS = 0
UNIT_SLOTS = 15


@elementwise
def I2(C_aa: Any, C_ab: Any, C_bb: Any, teacher_a: Any, teacher_b: Any) -> Any:
    return (0.5 * (-2.0 * teacher_a + 2.0) * (-2.0 * teacher_b + 2.0) * C_ab**2 + C_aa * C_bb * (-teacher_a + 1.0) * (-teacher_b + 1.0) + C_ab * teacher_a * teacher_b)


@elementwise
def two_point(C_ia: Any, C_ii: Any, C_aa: Any, teacher_a: Any) -> Any:
    s0 = (-4.0 * teacher_a + 4.0)
    s1 = C_aa * (-teacher_a + 1.0)
    return (0.5 * C_ia**2 * s0 + C_ii * s1), C_ia * s0, 2.0 * s1, C_ia * teacher_a


@elementwise
def prepare_pair(pair: Any, C_ii: Any, C_ik: Any, C_kk: Any) -> None:
    pass


@elementwise
def prepare_unit(a: Any, C_ii: Any, C_ik: Any, C_kk: Any, C_ia: Any, C_ka: Any, C_aa: Any, teacher_a: Any) -> None:
    s0 = 4.0 * teacher_a
    s1 = (-2.0 * teacher_a + 2.0)
    s2 = C_ia * s1
    s3 = C_ka * s1
    s4 = C_aa * (-teacher_a + 1.0)
    s5 = 4.0 * s4
    a[0] = C_ik * s0
    a[1] = teacher_a
    a[2] = 4.0 * s2
    a[3] = s3
    a[4] = 4.0 * s3
    a[5] = s2
    a[6] = s0
    a[7] = C_ia * teacher_a
    a[8] = s4
    a[9] = C_ka
    a[10] = C_ia * s0
    a[11] = s5
    a[12] = 2.0 * C_ik * s1
    a[13] = s1
    a[14] = C_ik * s5


@elementwise
def I4(C_ab: Any, u: Any, pair: Any, a: Any, b: Any) -> Any:
    return ((a[10] * b[1] + a[11] * b[5]) * b[9] + (a[2] * b[8] + a[6] * b[7]) * a[9] + C_ab * (a[0] * b[1] + a[2] * b[3] + a[4] * b[5]) + C_ab**2 * a[12] * b[13] + a[14] * b[8])
