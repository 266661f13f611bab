"""hyperlag: will a real-time task in a virtual machine meet its deadline?"""

__version__ = "0.1.0"
