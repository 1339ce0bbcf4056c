package dev.cairn.samples;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static dev.cairn.RetentionPolicy.best;
import static dev.cairn.RetentionPolicy.last;
import static java.util.Objects.requireNonNull;

import ai.djl.engine.EngineException;
import ai.djl.translate.TranslateException;
import dev.cairn.Preemption;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StaleWriterException;
import dev.cairn.StorageManager;
import dev.cairn.djl.DjlCheckpointer;
import dev.cairn.internal.shared.Durations;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.shared.Settings;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.Spec;

/** The command line that the samples share. */
final class Options {
  private static final Duration OUTAGE_TOLERANCE = Duration.ofMinutes(30);

  private enum Resume {
    AUTO,
    MUST
  }

  private final int defaultEpochs;

  @Spec(Spec.Target.MIXEE)
  private @Nullable CommandSpec command;

  @Option(
      names = "--storage",
      paramLabel = "URI",
      description =
          "A path, or a store's URI such as s3://bucket/exp-7. Default: $CKPT_DIR, else ./checkpoints.")
  private @Nullable String storage;

  @Option(
      names = "--run",
      paramLabel = "NAME",
      description = "The series of checkpoints to continue. Default: ${DEFAULT-VALUE}.")
  String run;

  @Option(
      names = "--mirror",
      paramLabel = "URI",
      description = "A second store, which gets a copy of each checkpoint in the background.")
  private @Nullable String mirror;

  @Option(
      names = "--resume",
      paramLabel = "auto|must",
      description = "With 'must', finding no checkpoint is an error. Default: auto.")
  private Resume resume = Resume.AUTO;

  @Option(
      names = "--epochs",
      paramLabel = "N",
      converter = Count.class,
      description =
          "Train this many more epochs. Default: $EPOCHS, else 5 (8 for train-distributed).")
  private @Nullable Integer epochs;

  @Option(
      names = "--until-epoch",
      paramLabel = "N",
      converter = Count.class,
      description =
          "Train until this many epochs are done in all. Use it where a scheduler restarts the job.")
  private @Nullable Integer untilEpoch;

  @Option(
      names = "--duration",
      paramLabel = "TIME",
      description = "Train whole epochs for this long, such as 10m, and save every 5 minutes.")
  @Nullable Duration duration;

  @Option(
      names = "--save-every-steps",
      paramLabel = "N",
      converter = Positive.class,
      description = "Save at every Nth step, instead of after every epoch.")
  private @Nullable Integer saveEverySteps;

  @Option(
      names = "--keep-last",
      paramLabel = "N",
      converter = Positive.class,
      description = "Keep this many checkpoints, and the best. Default: ${DEFAULT-VALUE}.")
  int keepLast = 3;

  @Option(
      names = "--stop-after",
      paramLabel = "TIME",
      description = "Save and exit with 75 after this long, as on SIGTERM or SIGUSR1.")
  private @Nullable Duration stopAfter;

  @Option(names = "--out", paramLabel = "FILE", description = "Also write the result there.")
  @Nullable Path out;

  @Option(
      names = "--device",
      paramLabel = "auto|cpu|gpu",
      description = "Default: auto, which takes a GPU if there is one.")
  Devices.Choice device = Devices.Choice.AUTO;

  @Option(
      names = {"-h", "--help"},
      usageHelp = true,
      description = "Show this help.")
  boolean help;

  Options(String defaultRun, int defaultEpochs) {
    this.run = defaultRun;
    this.defaultEpochs = defaultEpochs;
  }

  /** Parses the arguments, runs the job and exits, with one line for an error. */
  static void execute(Callable<Integer> job, String[] args) {
    System.exit(commandLine(job).execute(args));
  }

  static CommandLine commandLine(Callable<Integer> job) {
    // DJL would otherwise ask a cloud metadata address what machine this is, and report it.
    System.setProperty("OPT_OUT_TRACKING", "true");
    CommandLine line = new CommandLine(job).setCaseInsensitiveEnumValuesAllowed(true);
    line.registerConverter(
        Duration.class,
        text -> {
          try {
            return Durations.parse(text);
          } catch (IllegalArgumentException e) {
            throw new CommandLine.TypeConversionException(e.getMessage());
          }
        });
    line.setExecutionStrategy(
        parsed -> {
          parsed.commandSpec().mixins().values().stream()
              .map(CommandSpec::userObject)
              .filter(Options.class::isInstance)
              .forEach(options -> ((Options) options).check());
          return new CommandLine.RunLast().execute(parsed);
        });
    line.setExecutionExceptionHandler(
        (e, failed, parsed) -> {
          String cause =
              e instanceof EngineException engine && e.getCause() != null
                  ? ": " + Devices.rootCause(engine)
                  : "";
          failed.getErr().println(failed.getCommandName() + ": " + LocalFiles.reason(e) + cause);
          return 1;
        });
    return line;
  }

  private void check() {
    CommandLine line = requireNonNull(command).commandLine();
    if (epochs != null && untilEpoch != null) {
      throw new ParameterException(line, "Give --epochs or --until-epoch, not both");
    } else if (out != null
        && (Files.isDirectory(out)
            || !Files.isDirectory(requireNonNull(out.toAbsolutePath().getParent())))) {
      throw new ParameterException(
          line, "--out must name a file in a directory that exists: " + out);
    } else if (epochs == null && untilEpoch == null && duration == null) {
      try {
        epochs = Settings.environment("EPOCHS").map(new Count()::convert).orElse(defaultEpochs);
      } catch (CommandLine.TypeConversionException e) {
        throw new ParameterException(line, "Invalid value for $EPOCHS: " + e.getMessage());
      }
    }
  }

  void print(String result) throws IOException {
    System.out.println(result);
    if (out != null) {
      Files.writeString(out, result + "\n");
    }
  }

  /** For a job whose ranks are started again without the user, and open only one store. */
  void requireTotalAndNoMirror() {
    if (untilEpoch == null || mirror != null) {
      throw new ParameterException(
          requireNonNull(command).commandLine(),
          "Give --until-epoch, so that another attempt adds no epochs, and no --mirror");
    }
  }

  String storage() {
    return storage != null ? storage : Settings.environment("CKPT_DIR").orElse("checkpoints");
  }

  int targetEpochs(int done) {
    return untilEpoch != null ? untilEpoch : epochs != null ? done + epochs : Integer.MAX_VALUE;
  }

  Preemption preemption() {
    return withDeadline(Preemption.onSignals());
  }

  Preemption withDeadline(Preemption preemption) {
    return stopAfter == null ? preemption : preemption.orAt(Instant.now().plus(stopAfter));
  }

  DjlCheckpointer.Builder schedule(DjlCheckpointer.Builder builder) {
    builder.every(Duration.ofMinutes(5));
    if (saveEverySteps != null) {
      return builder.everySteps(saveEverySteps);
    }
    return duration == null ? builder.everyEpochs(1) : builder;
  }

  private static int atLeast(int least, String text) {
    if (!text.strip().matches("[0-9]{1,9}") || Integer.parseInt(text.strip()) < least) {
      throw new CommandLine.TypeConversionException(
          "'" + text + "' is not a whole number of at least " + least);
    }
    return Integer.parseInt(text.strip());
  }

  static final class Count implements CommandLine.ITypeConverter<Integer> {
    @Override
    public Integer convert(String text) {
      return atLeast(0, text);
    }
  }

  static final class Positive implements CommandLine.ITypeConverter<Integer> {
    @Override
    public Integer convert(String text) {
      return atLeast(1, text);
    }
  }

  /** Opens the mirror, or returns null if there is none. */
  @Nullable StorageManager openMirror() throws IOException {
    return mirror == null ? null : StorageManager.open(mirror);
  }

  /** Starts a run that keeps the last few and the best, and trains on through an outage. */
  Run.Builder run(StorageManager first, @Nullable StorageManager second) {
    return configure(Run.builder(first, run), second);
  }

  Run.Builder configure(Run.Builder builder, @Nullable StorageManager second) {
    RetentionPolicy policy = last(keepLast).plus(best(1, "val_acc", MAX));
    builder.retain(policy).tolerateOutages(OUTAGE_TOLERANCE).mustResume(resume == Resume.MUST);
    return second == null ? builder : builder.mirror(second, policy);
  }

  /** Runs a job. After notice it must be run again whether or not its last save got through. */
  static int requeueAfterNotice(Preemption preemption, Job job)
      throws IOException, TranslateException {
    try {
      return job.run();
    } catch (IOException e) {
      if (!preemption.isRequested() || e instanceof StaleWriterException) {
        throw e;
      }
      System.err.println("Preempted, and the last save failed: " + LocalFiles.reason(e));
      return Preemption.EXIT_CODE;
    }
  }

  /** A sample's work, which gives its exit status. */
  interface Job {
    int run() throws IOException, TranslateException;
  }
}
