"""The directory: a stored table with one entry for each agent.

It lets Retinue list agents, walk trees and check budgets without loading any agent's events. Read
`entries.py` first. `fold.py` keeps the entries up to date, and lists them with `Directory.select`.
`listing.py` finds an agent by its name, and builds the selections for its descendants.
"""
