"""Amalthea, the automotive exchange format of Eclipse APP4MC, from its release 0.7 on."""
