"""The layer that joins the views, and that deals with those that a row lacks or that contradict the rest."""
