"""Traffic that is not even: a trace of real requests, or long tails and bursts, reduced to what a kernel can hold."""
