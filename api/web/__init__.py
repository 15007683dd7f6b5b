"""The viewer: a read-only web page that shows the agents of a store.

`server.py` serves the page live, and `standalone.py` writes the page and its data as one file. Both
take their data from `timeline.py` (what each commit changed), `agent_details.py` (one agent's
transcript and permissions) and `team_history.py`. For a large store, the server sends the timeline
of one tree only, and `agent_list.py` lists the agents of the others. `page.py` assembles the page
from the `assets` folder, where the script starts in `viewer.js`. Read `timeline.py` first.
"""
