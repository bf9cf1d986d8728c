from .main import main

if __name__ == "__main__":  # vLLM starts its engine by importing the main module again.
    main()
