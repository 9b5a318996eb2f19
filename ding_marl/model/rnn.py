"""The recurrent layer."""

import torch
from torch import Tensor, nn

from ding_marl.errors import ConfigError


class RNNLayer(nn.Module):
    """A GRU or LSTM over [T, ..., D] that can restart and pause inside a sequence.

    Its state is one tensor [..., state_size]; an LSTM's is h and c side by side.
    """

    def __init__(self, lstm_type: str, input_size: int, hidden_size: int, res_link: bool = False) -> None:
        super().__init__()
        if lstm_type not in ("gru", "lstm"):
            raise ConfigError(f"Unknown lstm_type '{lstm_type}'. Choose gru or lstm.")
        if res_link and input_size != hidden_size:
            raise ConfigError(
                f"res_link adds the input to the output, so their sizes must agree; got {input_size} and "
                f"{hidden_size}."
            )
        self.rnn = (nn.GRU if lstm_type == "gru" else nn.LSTM)(input_size, hidden_size)
        self.is_gru = lstm_type == "gru"
        self.res_link = res_link
        self.state_size = hidden_size if self.is_gru else 2 * hidden_size

    def forward(
        self,
        x: Tensor,
        prev_state: Tensor | None = None,
        reset: Tensor | None = None,
        hold: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The output [T, ..., H], and the state after each step [T, ..., state_size].

        Where `reset` [T, ...] holds, the state is zero before the step. Where `hold` [T, ...] holds,
        the output is computed as usual but the state stays as it was.
        """
        leading = x.shape[:-1]
        flat = x.flatten(1, -2)
        state = (
            flat.new_zeros(flat.shape[1], self.state_size)
            if prev_state is None
            else prev_state.flatten(0, -2)
        )
        reset, hold = (
            None if flag is None else flag.expand(leading).flatten(1)[..., None] for flag in (reset, hold)
        )
        unbroken = self.is_gru and reset is None and hold is None
        if unbroken and len(flat) > 1:
            output = states = self.rnn(flat, state[None].contiguous())[0]
        elif unbroken and torch.is_inference_mode_enabled():  # acting, where each call's overhead counts
            output = states = torch.gru_cell(flat[0], state, *self.rnn._flat_weights)[None]  # type: ignore[arg-type]
        else:
            output, states = self._scan(flat, state, reset, hold)
        output = output.view(*leading, -1)
        return output + x if self.res_link else output, states.view(*leading, -1)

    def _scan(
        self, x: Tensor, state: Tensor, reset: Tensor | None, hold: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        rnn = self.rnn
        outputs, states = [], []
        for t, from_input in enumerate(nn.functional.linear(x, rnn.weight_ih_l0, rnn.bias_ih_l0).unbind(0)):  # type: ignore[arg-type]
            if reset is not None:
                state = torch.where(reset[t], 0.0, state)
            output = state if self.is_gru else state[:, : rnn.hidden_size]
            from_state = nn.functional.linear(output, rnn.weight_hh_l0, rnn.bias_hh_l0)  # type: ignore[arg-type]
            if self.is_gru:
                output = advanced = _gru_step(from_input, from_state, state)
            else:
                output, advanced = _lstm_step(from_input + from_state, state[:, rnn.hidden_size :])
            state = advanced if hold is None else torch.where(hold[t], state, advanced)
            outputs.append(output)
            states.append(state)
        stacked = torch.stack(outputs)
        return stacked, stacked if self.is_gru and hold is None else torch.stack(states)


def _gru_step(from_input: Tensor, from_state: Tensor, state: Tensor) -> Tensor:
    sizes = [2 * state.shape[1], state.shape[1]]
    (input_gates, input_new), (state_gates, state_new) = (
        from_input.split(sizes, 1),
        from_state.split(sizes, 1),
    )
    forget, keep = torch.sigmoid(input_gates + state_gates).chunk(2, 1)
    return torch.lerp(torch.tanh(torch.addcmul(input_new, forget, state_new)), state, keep)


def _lstm_step(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    let_in, keep, new, let_out = gates.chunk(4, 1)
    cell = torch.sigmoid(keep) * cell + torch.sigmoid(let_in) * torch.tanh(new)
    output = torch.sigmoid(let_out) * torch.tanh(cell)
    return output, torch.cat([output, cell], 1)
