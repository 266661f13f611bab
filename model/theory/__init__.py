"""Demand, supply and response times: the scheduling theory that knows no scenario."""
