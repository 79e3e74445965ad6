"""What a model knows of each view's usual rows, from summaries alone, and what it does about unusual ones.

screen.py    reads rows: blanks wild cells, infers gaps, and says how familiar each row is
fitting.py   makes a screen from training rows
training_rows.py   applies the screens to the rows that they were made from
fences.py    the limits beyond which a cell is wild
alerts.py    the warnings that name wild cells, and the columns of a batch that is shifted as a whole
"""
