"""The directory: a stored table with one entry for each agent.

It lets Retinue list agents, walk trees and check budgets without loading any agent's events. Read
`entries.py` first. `cache.py` reads, lists and saves the entries, and `fold.py` updates them from
events. `listing.py` finds an agent by its name, and builds the selections for its descendants.
"""
