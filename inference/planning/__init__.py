"""Choosing among plans, from the predictive draws of any model family.

`candidates` lists the plans and simulates their time and cost, and `goal` scores those draws.
`racing` drops poor plans early, and `ranking` orders the rest. `markets` has the terms on which
interruptible machines are rented, and `interruptible` runs a fit's plans on them. `paired`
measures plans against a baseline.
"""
