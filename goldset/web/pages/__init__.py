"""Blueprints and forms, one module for each feature. `goldset.web.app.BLUEPRINTS` lists the blueprints."""
