"""Forecasting a workflow, and choosing the settings of its steps.

`choices` lists each step's plans, `schedule` gives the time and cost of one plan for every step,
and `search` finds the combinations that are worth ranking. `scatter` forecasts a step of many
tasks, and `interruptible` a step on machines that can be lost.
"""
