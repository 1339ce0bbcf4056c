package dev.cairn.cli.internal;

import dev.cairn.cli.internal.output.Terminal;
import dev.cairn.cli.internal.serve.Stores;
import dev.cairn.internal.shared.Durations;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.shared.Secrets;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import java.util.Optional;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

/** Parses the command line, runs a subcommand, and turns its failure into a line and a status. */
@Command(
    name = "cairn",
    description = "Stores, restores, checks and prunes training checkpoints.",
    mixinStandardHelpOptions = true,
    scope = CommandLine.ScopeType.INHERIT,
    usageHelpAutoWidth = true,
    versionProvider = CairnCommand.Version.class,
    footerHeading = "%nExamples:%n",
    footer = {
      "  cairn ls s3://bucket/exp-7",
      "  cairn get experiment.yaml latest ./model",
      "  source <(cairn completion)    # in bash or zsh",
      "",
      "STORE is a path, an s3://, gs://, az:// or hdfs:// URI, or a .yaml, .yml or .json configuration file."
    })
public final class CairnCommand {
  private static final List<Class<?>> SUBCOMMANDS =
      List.of(
          Put.class,
          Get.class,
          Resume.class,
          Ls.class,
          Runs.class,
          History.class,
          Show.class,
          Verify.class,
          Cp.class,
          Export.class,
          Diff.class,
          Average.class,
          Slim.class,
          Rollback.class,
          Rm.class,
          Pin.class,
          Unpin.class,
          Alias.class,
          AddMetric.class,
          Gc.class,
          Import.class,
          Doctor.class,
          Rehearse.class,
          Completion.class);

  /** Neither a failure that was foreseen, nor a difference that {@code diff} has found. */
  private static final int CRASHED = 4;

  @Option(
      names = {"-v", "--verbose"},
      scope = CommandLine.ScopeType.INHERIT,
      description = "Show a stack trace with an error.")
  boolean verbose;

  final Terminal terminal;

  private final Queue<Exception> failures = new ConcurrentLinkedQueue<>();

  private CairnCommand(Terminal terminal) {
    this.terminal = terminal;
  }

  /** Runs the command on this process's outputs, and returns its exit status. */
  public static int run(String... args) {
    Terminal terminal = Terminal.ofProcess();
    CountDownLatch ended = new CountDownLatch(1);
    Runtime.getRuntime().addShutdownHook(new Thread(() -> cancel(terminal, ended)));
    try {
      return run(terminal, args);
    } finally {
      ended.countDown();
    }
  }

  /**
   * On Ctrl-C or SIGTERM, fails the transfers, and gives the command time to clean up after them.
   */
  private static void cancel(Terminal terminal, CountDownLatch ended) {
    terminal.cancel();
    try {
      if (!ended.await(2, TimeUnit.SECONDS)
          && terminal.hasTransferred()
          && !ended.await(30, TimeUnit.SECONDS)) {
        terminal.note(
            "cairn: Interrupted, and the store did not answer in time to clean up. Repeat the command, or run gc");
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  static int run(Terminal terminal, String... args) {
    for (int i = 0; i < args.length; i++) {
      if (Secrets.areIn(args[i])) {
        terminal.note(
            "cairn: Argument %s holds a credential, which ps shows to other users. Nothing was done. %s, or give a configuration file that has it as STORE"
                .formatted(i + 1, variablesFor(args[i])));
        return CommandLine.ExitCode.USAGE;
      }
    }
    int status;
    try {
      status = execute(terminal, args);
    } catch (OutOfMemoryError e) {
      terminal.note("cairn: Out of memory. Give it more, as with JAVA_OPTS=-Xmx2g");
      return CRASHED;
    }
    Optional<String> lost = terminal.lostOutput();
    lost.ifPresent(reason -> terminal.note("cairn: " + reason));
    return lost.isPresent() ? CommandLine.ExitCode.SOFTWARE : status;
  }

  private static String variablesFor(String argument) {
    if (argument.matches("(?is).*(connection[_-]string|AccountKey|SharedAccessSignature)=.*")) {
      return "Set AZURE_STORAGE_CONNECTION_STRING";
    } else if (argument.matches("(?is).*(sas[_-]token|[?&]sig)=.*")) {
      return "Set AZURE_STORAGE_SAS_TOKEN";
    }
    return argument.matches("(?is)(az|abfss):.*|.*(account|storage)[_-]key=.*")
        ? "Set AZURE_STORAGE_KEY"
        : "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, use ~/.aws/credentials";
  }

  private static int execute(Terminal terminal, String... args) {
    CairnCommand cairn = new CairnCommand(terminal);
    if (args.length == 2 && args[0].equals("serve")) {
      try {
        return new Serve(cairn, Long.parseLong(args[1])).call();
      } catch (IOException | RuntimeException e) {
        return cairn.report(e);
      }
    }
    return cairn.execute(args);
  }

  /** Runs a subcommand for a script. */
  static Stores.Output runFor(List<String> args) {
    StringWriter out = new StringWriter();
    StringWriter err = new StringWriter();
    CairnCommand cairn = new CairnCommand(new Terminal(out, err, false));
    cairn.execute(args.toArray(String[]::new));
    return new Stores.Output(out.toString(), err.toString(), cairn.failures.peek());
  }

  private int execute(String... args) {
    CommandLine line = new CommandLine(this);
    needed(args).forEach(line::addSubcommand);
    line.setOut(terminal.out())
        .setErr(terminal.err())
        .setExpandAtFiles(false)
        .setCaseInsensitiveEnumValuesAllowed(true)
        .setParameterExceptionHandler((e, typed) -> reportMisuse(e))
        .setExecutionExceptionHandler((e, failed, parsed) -> report(e));
    line.registerConverter(Duration.class, CairnCommand::duration);
    line.registerConverter(Path.class, CairnCommand::path);
    return line.execute(args);
  }

  /** Reading the options of all commands would take longer than most of them run. */
  private static List<Class<?>> needed(String... args) {
    List<Class<?>> named =
        SUBCOMMANDS.stream()
            .filter(
                type ->
                    type != Completion.class
                        && args.length > 0
                        && type.getSimpleName()
                            .toLowerCase(Locale.ROOT)
                            .equals(args[0].replace("-", "")))
            .toList();
    return named.isEmpty() ? SUBCOMMANDS : named;
  }

  private int reportMisuse(CommandLine.ParameterException e) {
    failures.add(new IllegalArgumentException(LocalFiles.reason(e), e));
    String help = e.getCommandLine().getCommandSpec().qualifiedName() + " --help";
    terminal.note("cairn: " + LocalFiles.reason(e) + ". See '" + help + "'");
    return CommandLine.ExitCode.USAGE;
  }

  private static Path path(String text) {
    try {
      LocalFiles.refuseUri(text);
      return Path.of(text);
    } catch (IllegalArgumentException e) {
      throw new CommandLine.TypeConversionException(e.getMessage());
    }
  }

  private static Duration duration(String text) {
    try {
      return Durations.parse(text);
    } catch (IllegalArgumentException e) {
      throw new CommandLine.TypeConversionException(e.getMessage());
    }
  }

  /** The library throws {@link IllegalArgumentException} for an id or URI that cannot be one. */
  int report(Exception e) {
    failures.add(e);
    terminal.note("cairn: " + LocalFiles.reason(e).replace(":\n", ": ").replace("\n", "; "));
    if (verbose) {
      StringWriter trace = new StringWriter();
      e.printStackTrace(new PrintWriter(trace));
      trace.toString().replace("\t", "  ").lines().forEach(terminal::note);
    }
    return e instanceof IllegalArgumentException
        ? CommandLine.ExitCode.USAGE
        : CommandLine.ExitCode.SOFTWARE;
  }

  static final class Version implements CommandLine.IVersionProvider {
    @Override
    public String[] getVersion() {
      String version = CairnCommand.class.getPackage().getImplementationVersion();
      return new String[] {"cairn " + Objects.requireNonNullElse(version, "(not packaged)")};
    }
  }
}
