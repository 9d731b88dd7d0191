"""From a study to its results: settings, planning, running, tables and figures."""
