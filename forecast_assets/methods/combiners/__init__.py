"""Methods that learn from outside sources, and the nowcast's constructions. `catalog` names them."""
