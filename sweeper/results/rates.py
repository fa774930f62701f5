"""Rates from declared work and a time. GB is 10^9 bytes."""

from sweeper.contract import Work


def rates(
    work: Work, time_us: float, ceiling_gb_s: float | None, ceiling_tflops: float | None
) -> dict[str, float | None]:
    def per_second(amount: int | None, unit: float) -> float | None:
        return None if amount is None or time_us <= 0 else amount / (time_us * 1e-6) / unit

    tflops, gb_s = per_second(work.flops, 1e12), per_second(work.bytes, 1e9)
    algbw = per_second(work.message_bytes, 1e9)
    # The roofline is whichever ceiling binds, so all that apply must be known.
    pairs = [pair for pair in ((tflops, ceiling_tflops), (gb_s, ceiling_gb_s)) if pair[0]]
    shares = [rate / ceiling for rate, ceiling in pairs if rate and ceiling]
    return {
        "tflops": tflops,
        "gb_s": gb_s,
        "algbw_gb_s": algbw,
        "busbw_gb_s": None if algbw is None or work.bus_factor is None else algbw * work.bus_factor,
        "roofline_pct": 100 * max(shares) if shares and len(shares) == len(pairs) else None,
        "ceiling_gb_s": ceiling_gb_s if gb_s else None,
        "ceiling_tflops": ceiling_tflops if tflops else None,
    }
