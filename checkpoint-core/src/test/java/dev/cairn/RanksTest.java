package dev.cairn;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class RanksTest {
  private static Ranks detect(String variables) {
    return Ranks.detect(
        Stream.of(variables.split(" "))
            .map(pair -> pair.split("=", 2))
            .collect(Collectors.toMap(pair -> pair[0], pair -> pair[1])));
  }

  @ParameterizedTest
  @CsvSource({
    "HOME=/, 0, 1",
    "RANK= WORLD_SIZE=, 0, 1",
    "RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1, 3, 4",
    "SLURM_PROCID=0 SLURM_NTASKS=2, 0, 1",
    "SLURM_PROCID=1 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=2, 1, 2",
    "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1, 2, 3",
    "JOB_COMPLETION_INDEX=1 WORLD_SIZE=2, 1, 2"
  })
  void eachLaunchersVariablesAreRead(String variables, int rank, int worldSize) {
    assertThat(detect(variables)).isEqualTo(Ranks.of(rank, worldSize));
  }

  @ParameterizedTest
  @CsvSource({
    "LOCAL_RANK=0, LOCAL_RANK=0 is ambiguous without RANK",
    "RANK=3 SLURM_PROCID=0, RANK=3 is ambiguous without WORLD_SIZE",
    "WORLD_SIZE=2, WORLD_SIZE=2 is ambiguous without RANK",
    "JOB_COMPLETION_INDEX=0, JOB_COMPLETION_INDEX=0 is ambiguous without WORLD_SIZE",
    "SLURM_PROCID=1, SLURM_PROCID=1 is ambiguous without SLURM_STEP_NUM_TASKS",
    "RANK=2 WORLD_SIZE=2, RANK=2 is not below WORLD_SIZE=2",
    "RANK=one WORLD_SIZE=2, RANK=one is not a whole number",
    "WORLD_SIZE=4 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2, WORLD_SIZE=4 contradicts SLURM_STEP_NUM_TASKS=2",
    "RANK=0 WORLD_SIZE=1 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2, WORLD_SIZE=1 contradicts SLURM_STEP_NUM_TASKS=2",
    "RANK=0 WORLD_SIZE=2 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2, RANK=0 contradicts SLURM_PROCID=1"
  })
  void halfSetOrContradictoryVariablesAreNamed(String variables, String expected) {
    assertThatThrownBy(() -> detect(variables))
        .isInstanceOf(IllegalStateException.class)
        .hasMessageContaining(expected);
  }
}
