"""Learning a device's arithmetic by experiment.

A *question* is one small operator with chosen scales and values. A *subject* is one key of a profile: it knows which
rules to consider, and how to design questions that tell them apart. `learn.py` leads through the parts:

    subjects/     the questions and the candidate rules, for each kind of operator
    interview     packs many questions into each run of the device, and finds out which it refuses
    search        narrows one subject's candidates, stage by stage, and checks the last on fresh questions
    tables        measures the tables that one model needs
    results       the profile, and what was found in words
"""
