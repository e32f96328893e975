"""Pure numerics. Each statistic has an interval, or a reason why it is undefined."""
