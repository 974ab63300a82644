from cyclopts import App

privacy = App(name="privacy", help="Find out what ratings reveal about their owners, and hide it.")
