from cyclopts import App

reproduce = App(name="reproduce", help="Run a paper's studies again.")
